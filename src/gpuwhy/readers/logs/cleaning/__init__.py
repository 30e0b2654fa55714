"""Drops or distrusts bad readings, whatever the format. Rows stay, so their time shows as unknown."""
