"""Compares two diagnoses: `measuring` takes each one's figures, `compare` sets them side by side."""
