# @package arms
# For a full model whose foundation is frozen.
tuned_foundation:
  freeze_foundation: false
