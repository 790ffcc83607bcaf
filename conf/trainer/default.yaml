# Lightning's own names. Add others with a plus, as in +trainer.max_time=00:04:00:00.
max_epochs: null  # null leaves it to the tool, or to max_steps if that is set
min_epochs: null
max_steps: -1
accelerator: auto
devices: 1  # a count, a list of GPUs, or auto for all
num_nodes: 1
strategy: auto  # or fused, ddp, fsdp; see docs/devices.md
precision: auto  # bf16-mixed where it is faster, else 32
val_check_interval: null  # a number of steps, or a share of an epoch
check_val_every_n_epoch: 1
log_every_n_steps: 20
enable_progress_bar: true
