"""The complete-data log-likelihood to one update for each parameter."""
