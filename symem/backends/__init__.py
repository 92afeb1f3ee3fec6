"""An array program to Python source, and that source to a running module."""
