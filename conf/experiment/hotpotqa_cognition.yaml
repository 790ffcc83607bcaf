# @package _global_
# Answering from the two supporting paragraphs, or abstaining (Yang et al. 2018).
defaults:
  - override /tool: cognition

output_dir: runs/hotpotqa_cognition
model:
  read_apart: false
  max_new_tokens: 32
trainer:
  max_epochs: 1
selection:
  min_precision: 0.82
data:
  train: hotpotqa/hotpot_qa/distractor:train
  test: hotpotqa/hotpot_qa/distractor:validation
