"""Where readings come from: the driver, DCGM and the host."""
