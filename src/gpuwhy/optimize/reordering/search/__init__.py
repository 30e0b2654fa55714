"""Looks for a good order of the tasks' pieces."""
