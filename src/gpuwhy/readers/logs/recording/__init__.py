"""Reads what the recorder wrote."""
