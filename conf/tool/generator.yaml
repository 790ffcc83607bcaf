# @package _global_
# The generator of init_from, an Investigator or a Planner. Without a foundation it goes on from
# the generator there, or else from flan-t5-small.
defaults:
  - /data: proposals

job: generator
batch_size: 16
model:
  max_input_tokens: null  # 512
  max_target_tokens: null  # 128
  max_new_tokens: null  # 64
lora:
  rank: null  # such as 16; null tunes every weight
  alpha: null
  dropout: null
module:
  _target_: tensorcode.lightning.generator.GeneratorModule
  lora: ${lora}
  freeze_foundation: ${freeze_foundation}
