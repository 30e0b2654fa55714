"""The lines of source code in which the GPU had no work."""
