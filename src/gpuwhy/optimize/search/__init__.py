"""Architecture search on Optuna, with a GPU's predicted latency, energy and clock as objectives."""
