"""Wasted GPU-hours across a cluster, in parts that merge exactly."""
