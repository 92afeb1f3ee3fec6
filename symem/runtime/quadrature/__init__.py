"""Integrals and sums over a latent of few dimensions."""
