"""Optional speed-ups."""
