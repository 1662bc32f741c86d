"""Locust files. Only Locust may import them."""
