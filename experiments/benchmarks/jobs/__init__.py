"""One module a job, each with `comparisons(bench)`."""
