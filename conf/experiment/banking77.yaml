# @package _global_
# 77 banking intents (Casanueva et al. 2020), from scratch.
defaults:
  - override /tool: decision

output_dir: runs/banking77
model:
  dimensions: 256
optimizer:
  lr: 1.5e-4
  embedding_lr: 1e-2
data:
  train: legacy-datasets/banking77
  test: legacy-datasets/banking77
  val_fraction: 0.02
trainer:
  max_epochs: 10
  check_val_every_n_epoch: 10  # 200 rows are too few to choose an epoch by
