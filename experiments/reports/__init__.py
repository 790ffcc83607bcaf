"""Results as people read them: the terminal's table, the model card and `report.html`."""
