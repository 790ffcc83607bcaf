# Settings of `tensorcode benchmark`.
defaults:
  - _self_
  - hydra_quiet

data_dir: ???  # one folder a data set; docs/benchmarks.md lists them
reference: null  # a Python interpreter that has `tensorcode[tools]==0.4.0a5`
jobs: []  # empty runs them all
rounds: 1  # of each job; a row shows the round with the middle ratio
accelerator: auto
output: null  # a JSON file for the raw figures
