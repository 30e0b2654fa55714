"""A fleet's files or server, split by host."""
