"""The replay of a cache."""
