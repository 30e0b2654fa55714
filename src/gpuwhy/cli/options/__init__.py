"""Options that several commands take, so that they read the same in each."""
