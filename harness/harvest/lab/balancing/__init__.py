"""The suites and workloads for balancing."""
