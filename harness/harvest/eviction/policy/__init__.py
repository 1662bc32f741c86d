"""Eviction policies: their file, their interpreter and the well-known ones."""
