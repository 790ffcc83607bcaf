# Add other arguments of wandb.init with a plus, as in +logger.tags=[baseline].
_target_: lightning.pytorch.loggers.WandbLogger
project: tensorcode
entity: null
name: null  # null is the name of output_dir
group: null  # a sweep sets it to the name of its folder
mode: null  # online, offline or disabled; null leaves it to WANDB_MODE
