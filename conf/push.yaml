# Settings of `tensorcode push`.
defaults:
  - validate
  - _self_

repo_id: ???
private: true  # null follows the organisation's default
revision: null
commit_message: Upload TensorCode model
