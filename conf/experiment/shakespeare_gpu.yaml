# @package _global_
# A character GPT of 10.7M weights. data.train is Tiny Shakespeare's input.txt (karpathy/char-rnn).
defaults:
  - override /tool: agent

output_dir: runs/shakespeare_gpu
batch_size: 64
model:
  d_model: 384
  n_heads: 6
  n_layers: 6
  max_seq: 256
  dropout: 0.2
optimizer:
  lr: 0.005
  weight_decay: 1.5
early_stopping:
  patience: null
trainer:
  max_epochs: 24
  check_val_every_n_epoch: 3
