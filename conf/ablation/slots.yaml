# @package arms
one_slot:
  model:
    slots: 1
sixteen_slots:
  model:
    slots: 16
