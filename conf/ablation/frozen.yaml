# @package arms
# For a full model that tunes its foundation.
frozen_foundation:
  freeze_foundation: true
