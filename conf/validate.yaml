# Settings of `tensorcode validate`. `tool` is taken from the artifact.
defaults:
  - train
  - _self_

artifact: ???
