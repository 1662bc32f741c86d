"""Readers of a cache's traces."""
