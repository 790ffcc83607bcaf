"""Models in the formats that other runtimes load."""
