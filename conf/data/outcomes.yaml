defaults:
  - ranking

_target_: tensorcode.datamodules.outcomes.OutcomeDataModule
