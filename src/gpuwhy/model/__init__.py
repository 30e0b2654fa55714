"""The data types and catalogues that every other layer shares."""
