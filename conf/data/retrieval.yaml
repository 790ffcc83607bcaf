defaults:
  - files

_target_: tensorcode.datamodules.retrieval.RetrievalDataModule
corpus: null  # a file of further documents to search and to mine from
negatives: 1  # hard negatives that each pair brings to a step, if it has any
validation_documents: 10000  # validation searches a sample of a larger corpus
max_unknown_share: 0.25
