# @package _global_
defaults:
  - /data: chat

job: chatbot
foundation: google/flan-t5-small  # a decoder, T5 or BART; null trains a small T5 from scratch
batch_size: 16  # assistant turns; for a decoder, conversations
model:
  max_input_tokens: null  # 512; for a decoder 2,048
  max_target_tokens: null  # 128 (a decoder: 256), or up to 512 if the training replies need it
  max_new_tokens: null  # 64 (a decoder: 256), likewise
  max_turns: null  # 16
  memory_mode: null  # contextualized_evidence, or slots
  slots: null  # 8
  steps: null  # 2
  dimensions: null  # from scratch: 256
  layers: null  # from scratch: 3
  vocabulary_size: null  # from scratch: 8192
lora:
  rank: null  # such as 16; null tunes every weight
  alpha: null  # twice the rank
  dropout: null  # 0
gradient_checkpointing: false
module:
  _target_: tensorcode.lightning.chatbot.ChatbotModule
  lora: ${lora}
  gradient_checkpointing: ${gradient_checkpointing}
  freeze_foundation: ${freeze_foundation}
