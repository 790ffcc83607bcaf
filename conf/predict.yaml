# Settings of `tensorcode predict`. `tool` is taken from the artifact.
defaults:
  - train
  - _self_

artifact: ???
input: ???
output: null  # JSON lines, or a table if it ends in .csv or .tsv; null writes to standard output
documents: null  # a folder of text and Markdown files, for a cognitive Chatbot to answer from
top_k: null  # list so many candidates, best first; null is 5 of a classifier's labels, else all
batch_size: 256
