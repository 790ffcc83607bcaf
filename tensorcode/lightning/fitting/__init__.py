"""What every job's module trains with: gradients, optimisers, checkpoints and adapters."""
