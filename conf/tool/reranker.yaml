# @package _global_
# Without a foundation it goes on from init_from's ranker, or else from ms-marco-MiniLM-L6-v2.
defaults:
  - /data: reranking

job: reranker
architecture: cross
batch_size: 16  # queries
model:
  retriever: null  # an embedding model; null takes init_from's retrieval encoder, or else BM25
  max_tokens: null  # 256
optimizer:
  link_lr: null
module:
  _target_: tensorcode.lightning.reranker.RerankerModule
