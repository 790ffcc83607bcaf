# @package _global_
defaults:
  - /ranker
  - /data: feedback

job: investigator
calibrate: true  # fit a temperature on the validation rows
loss:
  label_smoothing: null
  class_weights: null  # balanced, or a weight for each label
  focal_gamma: 0.0
module:
  _target_: tensorcode.lightning.investigator.InvestigatorModule
  label_smoothing: ${loss.label_smoothing}
  focal_gamma: ${loss.focal_gamma}
  calibrate: ${calibrate}
