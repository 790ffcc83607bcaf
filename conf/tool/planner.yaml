# @package _global_
defaults:
  - /ranker
  - /data: outcomes

job: planner
module:
  _target_: tensorcode.lightning.planner.PlannerModule
