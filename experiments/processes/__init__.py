"""The machine, the ranks and the end of a process."""
