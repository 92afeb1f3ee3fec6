"""The E-step in print, with one module for each family of posteriors."""
