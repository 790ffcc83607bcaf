# @package _global_
# An agent that calls six toy tools, on synthetic conversations. It needs no network.
defaults:
  - override /tool: agent

output_dir: runs/tool_use
data:
  _target_: tensorcode.datamodules.tool_traces.ToolTracesDataModule
  folder: ${output_dir}/data
  train_rows: 32000
  held_out_rows: 1000
  train: ${data.folder}/train.jsonl
  val: ${data.folder}/val.jsonl
  test: ${data.folder}/test.jsonl
trainer:
  max_epochs: 3
