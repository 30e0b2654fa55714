"""Exit statuses that several commands share."""

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
