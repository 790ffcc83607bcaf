# @package _global_
# Without a foundation it goes on from init_from's encoder, or else from all-MiniLM-L6-v2.
defaults:
  - /data: retrieval

job: retrieval
batch_size: 64
model:
  max_tokens: null  # 256
loss:
  kind: contrastive  # or triplet
  temperature: 0.05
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
