# @package _global_
# 77 banking intents (Casanueva et al. 2020), from scratch.
defaults:
  - override /tool: decision

output_dir: runs/banking77
data:
  train: legacy-datasets/banking77
  test: legacy-datasets/banking77
