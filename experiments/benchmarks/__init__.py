"""Each tool timed beside its peers, in one run and on equal work."""
