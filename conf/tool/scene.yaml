# @package _global_
# `foundation` chooses the mode: null learns patches, a vision backbone (DINOv2, ViT, ResNet)
# classifies, CLIP ranks, and Idefics3 (SmolVLM) writes.
defaults:
  - /data: scenes

job: scene
batch_size: 64
model:
  dimensions: null  # 64, or CLIP's own
  slots: null
  steps: null
  image_size: null  # a side, or [height, width]; patches: about 32 × 32
  patch_size: null  # patches: chosen on the training images
  in_channels: null  # patches: 1 if the images are grey, else 3
  max_tokens: null  # patches
  vocabulary_size: null  # patches
  warm_start: null  # patches and CLIP: true
  tiles_per_side: null  # language: the foundation's own; 1 is much faster
  max_new_tokens: null  # language: 256
loss:
  label_smoothing: null  # patches and CLIP: 0.1
abstain:  # backbone
  precision: null  # the share of answered images that must be right; 0 never abstains
augment:
  noise: null  # patches: 0.5, as a share of each image's own spread
  shift: null  # pixels; 1 for small patches, a 14th of the side for a tuned backbone, else 0
lora:  # language
  rank: null
  alpha: null
  dropout: null
module:
  _target_: tensorcode.lightning.scene.SceneModule
  label_smoothing: ${loss.label_smoothing}
  noise: ${augment.noise}
  shift: ${augment.shift}
  lora: ${lora}
  abstain: ${abstain}
