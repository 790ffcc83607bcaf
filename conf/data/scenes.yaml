defaults:
  - files

_target_: tensorcode.datamodules.scene.SceneDataModule
max_unknown_share: 0.25
unknown_label: null  # backbone: the label of images that belong to no class
