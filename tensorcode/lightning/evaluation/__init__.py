"""Results and baselines that several jobs share."""
