"""A derivation to a standalone NumPy module."""
