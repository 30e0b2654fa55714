"""From measurements to a governor, a profile and kernels' clocks. Needs no GPU."""
