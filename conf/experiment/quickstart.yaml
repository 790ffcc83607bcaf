# @package _global_
# An Investigator on synthetic incidents. It needs no network.
defaults:
  - override /tool: investigator

output_dir: runs/quickstart
data:
  _target_: tensorcode.datamodules.quickstart.QuickstartDataModule
  folder: ${output_dir}/data
  train: ${data.folder}/train.jsonl
  test: ${data.folder}/test.jsonl
