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
optimizer:
  link_lr: null
teacher: null  # an artifact to distil from
distillation:
  share: 0.5  # of the loss that comes from the teacher
  temperature: 2.0
module:
  distillation: ${distillation}
  token_dropout: ${loss.token_dropout}
