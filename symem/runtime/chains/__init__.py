"""Posteriors of finite latents that depend on one another."""
