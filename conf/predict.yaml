# Settings of `tensorcode predict`. `tool` is taken from the artifact.
defaults:
  - train
  - _self_

artifact: ???
input: ???
output: null  # JSON lines; null writes to standard output
batch_size: 256
