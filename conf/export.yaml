# Settings of `tensorcode export`. `tool` is taken from the artifact.
defaults:
  - train
  - _self_

artifact: ???
format: ???  # onnx, transformers or sentence_transformers
output: ???  # a folder
adapter: false  # transformers: a peft adapter in place of the merged weights
base: null  # for an adapter, its foundation's folder, unless that came from the Hub
max_drop: 0.01  # how much of its main metric the export may lose on data.test
trainer:
  accelerator: cpu
