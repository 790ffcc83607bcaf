# Settings of `tensorcode evaluate`. `tool` is taken from the artifact.
defaults:
  - train
  - _self_

artifact: ???
output_dir: runs/evaluation
