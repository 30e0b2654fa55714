"""What each kernel costs alone: its time, clock and power."""
