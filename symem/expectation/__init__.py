"""Factors to the complete-data log-likelihood, its statistics and a plan for the posterior."""
