"""The gpuwhy command: thin calls into the API."""
