"""Formats results. Never computes them."""
