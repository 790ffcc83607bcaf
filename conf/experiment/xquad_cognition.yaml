# @package _global_
# Answering from a paragraph, or abstaining (Artetxe et al. 2020), in SQuAD's layout.
defaults:
  - override /tool: cognition

output_dir: runs/xquad_cognition
model:
  max_new_tokens: 32
optimizer:
  foundation_lr: 3e-5
trainer:
  max_epochs: 1
selection:
  min_precision: 0.82
data:
  train: ???
