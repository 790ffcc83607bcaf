# Settings of `tensorcode assemble`. A part is a pretrained model or the folder of an artifact.
defaults:
  - _self_
  - hydra_quiet

output: ???  # the folder of the new artifact
foundation: google/flan-t5-base  # reads each source
retriever: sentence-transformers/all-MiniLM-L6-v2
verifier: cross-encoder/nli-deberta-v3-small
writer: google/flan-t5-small  # may word the answer as a sentence
reranker: null  # the artifact of a trained ranker
max_passages: 3  # of the documents, read for each question
