"""Text vectors: their losses, and search among them."""
