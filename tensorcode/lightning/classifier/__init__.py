"""What a tool that learns from a labelled table does beyond ranking; see docs/classifiers.md."""
