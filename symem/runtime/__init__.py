"""Numerics that know no model. Generated modules carry copies of what they call from here."""
