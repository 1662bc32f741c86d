"""Readers: bytes in, typed tables of decisions out."""
