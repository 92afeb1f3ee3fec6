"""Syntax tree to variables and factors, with the static checks."""
