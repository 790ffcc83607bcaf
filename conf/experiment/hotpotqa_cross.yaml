# @package _global_
# HotpotQA with the cross architecture, from a pretrained cross-encoder.
defaults:
  - hotpotqa

output_dir: runs/hotpotqa_cross
architecture: cross
foundation: cross-encoder/ms-marco-MiniLM-L6-v2
model:
  max_tokens: 256
