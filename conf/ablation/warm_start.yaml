# @package arms
random_start:
  model:
    warm_start: false
