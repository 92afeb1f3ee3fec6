"""What a fit says about data: posteriors, annotated tables and forecasts."""
