"""Posteriors of jointly normal latents."""
