"""The stages of a run, and what it leaves."""
