# @package _global_
# Click rates of headlines in the Upworthy Research Archive (Matias et al. 2021).
# Training sees only the `logged` arm of each test; evaluation sees them all.
defaults:
  - override /tool: planner

output_dir: runs/upworthy
foundation: sentence-transformers/all-MiniLM-L6-v2
freeze_foundation: true
model:
  max_tokens: 64
data:
  train: ???
optimizer:
  lr: 1e-4
