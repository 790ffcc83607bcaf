# @package _global_
# OpenBookQA with the cross architecture.
defaults:
  - openbookqa

output_dir: runs/openbookqa_cross
architecture: cross
foundation: cross-encoder/ms-marco-MiniLM-L6-v2
optimizer:
  foundation_lr: 8e-5
loss:
  label_smoothing: 0.15
trainer:
  max_epochs: 5
