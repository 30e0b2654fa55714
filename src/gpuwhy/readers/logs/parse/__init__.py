"""Text to rows: the layouts that several formats share."""
