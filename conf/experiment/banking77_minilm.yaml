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
