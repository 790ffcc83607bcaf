# @package _global_
# A character GPT for a laptop. data.train is Tiny Shakespeare's input.txt (karpathy/char-rnn).
defaults:
  - override /tool: agent

output_dir: runs/shakespeare
model:
  max_seq: 64
optimizer:
  lr: 0.015
trainer:
  max_steps: 300
