# @package arms
no_linear_start:
  model:
    linear_start: false
