# @package arms
one_step:
  model:
    steps: 1
four_steps:
  model:
    steps: 4
