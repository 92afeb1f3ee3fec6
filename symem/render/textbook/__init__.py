"""The printed derivation as a short NumPy module: one more format of its formulas."""
