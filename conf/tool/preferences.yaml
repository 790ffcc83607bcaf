# @package _global_
# Tunes a Chatbot on chosen and rejected replies (DPO), or on thumbs up and down (KTO).
defaults:
  - /data: preferences

job: preferences
foundation: HuggingFaceTB/SmolLM2-135M-Instruct  # or go on from a Chatbot with init_from
batch_size: 16  # pairs, or replies with a thumb
model:
  max_input_tokens: null
  max_target_tokens: null
  max_new_tokens: null
  max_turns: null
loss:
  beta: 0.1  # the higher, the closer the model stays to its start
  down_weight: null  # of a thumb down; null makes both kinds weigh the same in all
lora:
  rank: null  # such as 16; null tunes every weight
  alpha: null
  dropout: null
gradient_checkpointing: false
module:
  _target_: tensorcode.lightning.preferences.PreferenceModule
  beta: ${loss.beta}
  down_weight: ${loss.down_weight}
  lora: ${lora}
  gradient_checkpointing: ${gradient_checkpointing}
  freeze_foundation: ${freeze_foundation}
