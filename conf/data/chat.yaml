defaults:
  - files

_target_: tensorcode.datamodules.chat.ChatDataModule
max_unknown_share: 0.25
