"""From files to checked records to batches of tensors."""
