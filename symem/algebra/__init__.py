"""Sums of indexed products: normal form, derivatives, signs and logarithms."""
