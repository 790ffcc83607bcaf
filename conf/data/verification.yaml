defaults:
  - files

_target_: tensorcode.datamodules.verification.VerificationDataModule
label_names: null  # what the labels 0, 1 and 2 mean, if the file has only numbers
max_unknown_share: 0.25
