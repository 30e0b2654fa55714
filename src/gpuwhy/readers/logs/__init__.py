"""Logs to Telemetry: a format parses rows, `normalize` finds their GPUs and times, and `cleaning` checks them."""
