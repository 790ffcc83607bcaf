# @package _global_
# Ten kinds of clothing (Xiao et al. 2017), from scratch on the tool's plain defaults.
# A folder with the publisher's IDX files works as data.train and data.test too.
defaults:
  - override /tool: scene

output_dir: runs/fashion_mnist
data:
  train: zalando-datasets/fashion_mnist
  test: zalando-datasets/fashion_mnist
