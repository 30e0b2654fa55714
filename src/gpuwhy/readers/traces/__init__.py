"""Profiler traces: PyTorch's (Kineto) and Nsight Systems'."""
