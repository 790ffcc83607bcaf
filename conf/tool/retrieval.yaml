# @package _global_
# Without a foundation it goes on from init_from's encoder, or else from all-MiniLM-L6-v2.
defaults:
  - /data: retrieval

job: retrieval
batch_size: 64
model:  # null follows a sentence-transformers foundation; for any other, see each line
  max_tokens: null  # 256
  pooling: null  # masked_mean; or cls, last_token, max, weighted_mean, mean_sqrt_length
  normalize: null  # true
  query_prefix: null  # none; e5 models want "query: "
  document_prefix: null  # none; e5 models want "passage: "
loss:
  kind: contrastive  # or triplet
  temperature: 0.05  # for cosines; 20 times this for a model that compares by dot products
  triplet_margin: 0.25
mining:
  count: 0  # hard negatives to find for each query before training
  margin: 0.0  # skip those that score within this of the positive, or above; null skips none
sentence_transformer: false  # also write OUTPUT_DIR/sentence_transformer
module:
  _target_: tensorcode.lightning.retrieval.RetrievalModule
  loss: ${loss.kind}
  temperature: ${loss.temperature}
  triplet_margin: ${loss.triplet_margin}
  mine: ${mining.count}
  mining_margin: ${mining.margin}
  sentence_transformer: ${sentence_transformer}
