"""The kernels that a PyTorch module would launch on a GPU, found without one."""
