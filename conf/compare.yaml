# Settings of `tensorcode compare`. `tool` is taken from the candidate.
defaults:
  - train
  - _self_

baseline: ???  # the artifact in use
candidate: ???  # the one that may replace it
output_dir: runs/comparison
