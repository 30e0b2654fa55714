"""Uses of the clock model: kernel reordering and architecture search."""
