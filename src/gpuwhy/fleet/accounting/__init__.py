"""Charges each GPU's time and energy to its owners, as sums that merge."""
