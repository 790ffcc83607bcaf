"""From arguments to checked settings."""
