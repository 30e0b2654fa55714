"""Readings from the driver, through nvidia-ml-py."""
