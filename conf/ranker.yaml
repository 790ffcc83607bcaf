# @package _global_
# What Investigator, Decision and Planner share.
model:
  dimensions: null  # 128, or the foundation's width
  slots: null
  steps: null
  max_tokens: null
  vocabulary_size: null
  warm_start: null  # true
loss:
  token_dropout: null
module:
  token_dropout: ${loss.token_dropout}
