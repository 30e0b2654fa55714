"""Reruns the frequency paper's experiments on a card, and works out what its governor does."""
