"""A generated module and arrays to a fit."""
