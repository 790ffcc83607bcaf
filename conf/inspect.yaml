# Settings of `tensorcode inspect`: those of `train`, of which only `tool` and `data` matter.
defaults:
  - train
  - _self_
