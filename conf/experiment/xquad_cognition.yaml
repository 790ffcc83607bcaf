# @package _global_
# Answering from a paragraph, or abstaining (Artetxe et al. 2020), in SQuAD's layout.
defaults:
  - override /tool: cognition

output_dir: runs/xquad_cognition
model:
  max_new_tokens: 32
selection:
  min_precision: 0.82
data:
  train: ???
