"""Telemetry in, Diagnosis out. No I/O."""
