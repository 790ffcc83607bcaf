# Settings of `tensorcode predict`. `tool` is taken from the artifact.
defaults:
  - train
  - _self_

artifact: ???
input: ???
output: null  # JSON lines, or a table if it ends in .csv or .tsv; null writes to standard output
top_k: null  # list so many candidates, best first; null is 5 of a classifier's labels, else all
batch_size: 256
