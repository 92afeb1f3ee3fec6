"""Indexed expressions to a typed program on arrays, and the passes over it."""
