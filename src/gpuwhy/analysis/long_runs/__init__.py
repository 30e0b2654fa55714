"""Diagnoses a run that comes in parts. Every sample is judged and summed; only a thinned copy is kept."""
