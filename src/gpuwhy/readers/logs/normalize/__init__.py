"""Rows to Telemetry: which GPU, what time, and several logs as one."""
