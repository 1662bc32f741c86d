"""Lays out the answers about an upstream."""
