# Events go to OUTPUT_DIR/tensorboard.
_target_: lightning.pytorch.loggers.TensorBoardLogger
name: tensorboard
version: ""  # a resumed run adds to the same curves
default_hp_metric: false
