"""Runs the parts on this machine's cores or on Dask."""
