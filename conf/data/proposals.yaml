defaults:
  - chat

_target_: tensorcode.datamodules.proposals.ProposalDataModule
