"""Experiments on the testbed, one to a file."""
