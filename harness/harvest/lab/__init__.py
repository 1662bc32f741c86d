"""The testbed, and the experiments that run on it."""
