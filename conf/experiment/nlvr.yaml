# @package _global_
# Is a sentence true of three boxes of shapes? (NLVR, Suhr et al. 2017), from scratch.
# data.train and data.test name the publisher's files, such as nlvr/train/train.json.
defaults:
  - override /tool: scene

output_dir: runs/nlvr
model:
  image_size: [32, 128]
  patch_size: 8
  steps: 3
trainer:
  max_epochs: 30
data:
  train: ???
