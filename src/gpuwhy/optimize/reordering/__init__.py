"""Interleaves independent tasks so that the clock governor works in their favour."""
