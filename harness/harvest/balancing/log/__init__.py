"""Readers of a proxy's logs and config."""
