"""One job of a cluster: its own samples, and what happened in it."""
