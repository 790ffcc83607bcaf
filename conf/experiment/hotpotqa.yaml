# @package _global_
# Which of ten paragraphs supports the answer (Yang et al. 2018), on a tuned MiniLM.
defaults:
  - override /tool: investigator

output_dir: runs/hotpotqa
foundation: sentence-transformers/all-MiniLM-L6-v2
freeze_foundation: false
batch_size: 16
model:
  max_tokens: 128
data:
  train: hotpotqa/hotpot_qa/distractor:train
  test: hotpotqa/hotpot_qa/distractor:validation
trainer:
  max_epochs: 2
