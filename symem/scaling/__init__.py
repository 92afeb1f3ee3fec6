"""Fitting data that is cut into parts, which lie on a disk or on the workers of a Dask cluster."""
