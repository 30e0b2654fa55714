"""Bounds on input, far above any real log, past which reading stops with a message."""

MOST_LINE_BYTES = 4 << 20  # `nvidia-smi --query-gpu` with every field writes 6 kB; JSON and XML are exempt
MOST_COLUMNS = 20_000  # a Grafana export has one for each series
MOST_LABELS = 200
MOST_NESTING = 64  # nvidia-smi's XML is 7 deep
MOST_GPUS = 200_000
# Compressed input may always grow to this size, and past it by no more than MOST_EXPANSION times its own.
FREE_EXPANSION_BYTES = 1 << 30
MOST_EXPANSION = 200
MOST_DECOMPRESSED_BYTES = 32 << 30
MOST_TITLE_LINES = 50  # above the header of a kernel table
