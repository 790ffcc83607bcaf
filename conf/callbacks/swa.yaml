# The averaged weights are exported if they validate best.
swa:
  _target_: lightning.pytorch.callbacks.StochasticWeightAveraging
  swa_lrs: 1e-4
