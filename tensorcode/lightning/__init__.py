"""One LightningModule per tool, with their callbacks and metrics."""
