# @package _global_
# Finding the abstracts that bear on a scientific claim (Wadden et al. 2020), in BEIR's layout.
defaults:
  - override /tool: retrieval

output_dir: runs/scifact
foundation: sentence-transformers/all-MiniLM-L6-v2
data:
  train: ???  # the folder with corpus.jsonl, queries.jsonl and qrels/
  test: ${data.train}
