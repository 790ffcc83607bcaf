"""What every module runs on while it fits: the step, graphs, ranks, checkpoints and stopping."""
