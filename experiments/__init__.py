"""The commands of `tensorcode`."""
