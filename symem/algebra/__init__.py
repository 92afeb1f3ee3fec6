"""Sums of indexed products: normal form, derivatives, signs and logarithms."""

from symem.algebra import conditions, logarithms  # noqa: F401  (they fill the table of rules)
