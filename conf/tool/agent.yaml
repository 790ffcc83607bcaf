# @package _global_
defaults:
  - /data: agent

job: agent
model:
  # The size of a GPT trained from scratch. Of these, a foundation takes only max_seq.
  d_model: null  # 128
  n_heads: null  # 4
  d_ff: null  # 4 × d_model
  n_layers: null  # 4
  dropout: null  # 0
  positions: null  # rotary, or sinusoidal
  max_seq: null  # 128 for text, or room for the longest conversation; on a foundation 512 or 2,048
  # How the exported agent runs.
  max_turns: null
  max_tokens: null
  strategy: null
  temperature: null
lora:
  rank: null
  alpha: null
  dropout: null
gradient_checkpointing: null  # false
module:
  _target_: tensorcode.lightning.agent.AgentModule
  lora: ${lora}
  gradient_checkpointing: ${gradient_checkpointing}
