defaults:
  - files

_target_: tensorcode.datamodules.preferences.PreferenceDataModule
max_unknown_share: 0.25
