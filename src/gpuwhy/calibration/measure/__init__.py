"""The experiments, and the real or simulated GPU that runs them."""
