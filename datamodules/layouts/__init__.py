"""The file layouts that each tool reads, turned into checked records."""
