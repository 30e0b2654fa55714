"""Files in, model types out."""
