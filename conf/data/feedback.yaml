defaults:
  - ranking

_target_: tensorcode.datamodules.feedback.FeedbackDataModule
class_weights: ${loss.class_weights}
label_case: refuse  # labels that differ only in case: refuse, keep or lower
