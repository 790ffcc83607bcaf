# Settings of `tensorcode push`.
defaults:
  - validate
  - _self_

repo_id: ???
private: true
revision: null
commit_message: Upload TensorCode model
