# @package _global_
# Science questions with their fact as evidence (Mihaylov et al. 2018), on a tuned MiniLM.
defaults:
  - override /tool: investigator

output_dir: runs/openbookqa
foundation: sentence-transformers/all-MiniLM-L6-v2
freeze_foundation: false
data:
  train: allenai/openbookqa/additional
  test: allenai/openbookqa/additional
