defaults:
  - files

_target_: tensorcode.datamodules.questions.QuestionDataModule
