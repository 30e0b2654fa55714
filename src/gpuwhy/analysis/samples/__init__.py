"""One GPU, from its samples."""
