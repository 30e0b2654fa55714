"""The recorder's end of the probe."""
