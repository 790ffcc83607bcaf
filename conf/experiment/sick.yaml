# @package _global_
# Entailment between captions (Marelli et al. 2014). The data is for non-commercial use only.
defaults:
  - override /tool: verifier

output_dir: runs/sick
foundation: cross-encoder/nli-deberta-v3-small
optimizer:
  lr: 2.0e-5
data:
  train: ???  # SICK_train.txt
  val: ???  # SICK_trial.txt
  test: ???  # SICK_test_annotated.txt
