"""Reading population totals and aligning them with a survey."""
