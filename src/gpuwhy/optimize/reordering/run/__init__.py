"""Runs and times a plan on real PyTorch tasks."""
