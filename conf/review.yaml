# Settings of `tensorcode review`. `tool` is taken from the artifact.
defaults:
  - train
  - _self_

artifact: ???
input: ???
output: ???  # .csv, .tsv or .jsonl
count: 100
batch_size: 256
