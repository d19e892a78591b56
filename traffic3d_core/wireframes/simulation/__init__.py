"""Procedural roofs, and simulated captures of them."""
