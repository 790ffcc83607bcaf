# Settings of `tensorcode ablate`: those of `train` describe the full model.
defaults:
  - train
  - _self_
  - ablation: null  # such as evidence or [slots,steps]; with no arms at all, workspace

output_dir: runs/ablation
seeds: [1, 2, 3]
arms: {}  # name → the settings that it changes, as in arms.small.model.dimensions=32
export: false
