# @package _global_
defaults:
  - /ranker
  - /data: feedback

job: investigator
calibrate: true  # fit a temperature on the validation rows
model:
  linear_start: null  # for a table: true
abstain:
  precision: null  # the share of answered rows that must be right; 0 never abstains
loss:
  label_smoothing: null
  class_weights: null  # balanced, or a weight for each label
  focal_gamma: 0.0
module:
  _target_: tensorcode.lightning.investigator.InvestigatorModule
  label_smoothing: ${loss.label_smoothing}
  focal_gamma: ${loss.focal_gamma}
  calibrate: ${calibrate}
  abstain: ${abstain}
