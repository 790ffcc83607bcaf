# Adds the rate of each parameter group to metrics.csv and the logger.
lr_monitor:
  _target_: lightning.pytorch.callbacks.LearningRateMonitor
