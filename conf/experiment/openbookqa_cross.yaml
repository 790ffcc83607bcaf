# @package _global_
# OpenBookQA with the cross architecture.
defaults:
  - openbookqa

output_dir: runs/openbookqa_cross
architecture: cross
foundation: cross-encoder/ms-marco-MiniLM-L6-v2
