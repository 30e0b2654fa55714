"""From the merged sums to the answer."""
