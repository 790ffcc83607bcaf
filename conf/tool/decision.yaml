# @package _global_
defaults:
  - investigator

job: decision
batch_size: 64
module:
  _target_: tensorcode.lightning.investigator.DecisionModule
