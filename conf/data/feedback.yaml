defaults:
  - ranking

_target_: tensorcode.datamodules.feedback.FeedbackDataModule
class_weights: ${loss.class_weights}
label_case: refuse  # labels that differ only in case: refuse, keep or lower
label_separator: null  # what joins several labels in one cell
unknown_label: null  # the label of rows that belong to no class
