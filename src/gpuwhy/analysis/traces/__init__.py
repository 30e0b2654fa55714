"""Diagnosis from a kernel trace, which is exact where a log is sampled."""
