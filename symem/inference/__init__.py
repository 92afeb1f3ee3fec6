"""After the fit: standard errors, identifiability, the bootstrap and the choice among models."""
