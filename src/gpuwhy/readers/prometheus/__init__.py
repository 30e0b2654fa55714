"""Reads a live server that speaks Prometheus' HTTP API."""
