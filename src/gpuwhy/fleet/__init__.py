"""A whole cluster: split it by host, tally the parts here or on Dask, and merge the tallies into one answer."""
