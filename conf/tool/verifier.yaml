# @package _global_
# Without a foundation it goes on from init_from's verifier, or else from nli-deberta-v3-small.
defaults:
  - /data: verification

job: verifier
model:
  max_tokens: null  # 512
  labels: null  # the logit of each label, if the foundation's own names do not say
loss:
  label_smoothing: 0.0
  class_weights: null  # balanced, or a weight for each label
  focal_gamma: 0.0
module:
  _target_: tensorcode.lightning.verifier.VerifierModule
  label_smoothing: ${loss.label_smoothing}
  class_weights: ${loss.class_weights}
  focal_gamma: ${loss.focal_gamma}
