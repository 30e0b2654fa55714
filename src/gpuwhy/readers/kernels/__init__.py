"""Kernel tables, traces and PyTorch modules to Kernels."""
