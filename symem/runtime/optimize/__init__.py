"""Maxima of Q, inside the domains of the parameters."""
