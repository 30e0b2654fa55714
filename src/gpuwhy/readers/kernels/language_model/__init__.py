"""The kernels of a request to a language model, from its config.json alone."""
