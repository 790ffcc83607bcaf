defaults:
  - files

_target_: tensorcode.datamodules.reranking.RerankingDataModule
corpus: null  # a file of further documents to search
top: 20  # of the retriever's results: those that are reordered, and mined for negatives
negatives: 7  # in a training list: the file's own first, and then mined ones
max_unknown_share: 0.25
