# @package _global_
# Banking77 on a frozen MiniLM.
defaults:
  - override /tool: decision

output_dir: runs/banking77_minilm
foundation: sentence-transformers/all-MiniLM-L6-v2
freeze_foundation: true
data:
  train: legacy-datasets/banking77
  test: legacy-datasets/banking77
  val_fraction: 0.02
trainer:
  max_epochs: 10
  check_val_every_n_epoch: 10  # 200 rows are too few to choose an epoch by
