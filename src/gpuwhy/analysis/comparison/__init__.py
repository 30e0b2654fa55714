"""Compares two diagnoses: `measure` takes each one's figures, `compare` sets them side by side."""
