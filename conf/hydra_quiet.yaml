# @package _global_
# A run owns its output_dir, so Hydra writes no folders or logs of its own.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: .
