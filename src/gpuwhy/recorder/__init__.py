"""Samples GPUs and the host beside a running job."""
