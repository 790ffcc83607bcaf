"""The networks of Scene's modes."""
