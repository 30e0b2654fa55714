"""The memory that a module needs."""
