"""Networks and losses on batched, masked tensors."""
