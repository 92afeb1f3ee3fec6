"""What users call from Python: models, fits and what follows from them."""
