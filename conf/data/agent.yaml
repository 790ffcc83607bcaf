defaults:
  - files

_target_: tensorcode.datamodules.agent.AgentDataModule
