defaults:
  - files

_target_: tensorcode.datamodules.scene.SceneDataModule
max_unknown_share: 0.25
