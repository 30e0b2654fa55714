"""One module for each kind of clock governor."""
