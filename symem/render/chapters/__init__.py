"""The model, the argument and the M-step in print, and the order in which they come."""
