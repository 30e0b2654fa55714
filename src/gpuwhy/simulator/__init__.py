"""The clock model: what kernels cost, and how they run under a clock governor. No I/O."""
