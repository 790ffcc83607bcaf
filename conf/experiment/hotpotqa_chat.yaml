# @package _global_
# Answering from the two gold paragraphs (Yang et al. 2018), on FLAN-T5-small.
defaults:
  - override /tool: chatbot

output_dir: runs/hotpotqa_chat
model:
  max_new_tokens: 32
data:
  train: hotpotqa/hotpot_qa/distractor:train
  test: hotpotqa/hotpot_qa/distractor:validation
trainer:
  max_epochs: 3
