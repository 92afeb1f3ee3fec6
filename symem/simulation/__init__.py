"""Random data from a spec, by ancestral sampling."""
