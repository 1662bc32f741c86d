"""The suites and workloads for eviction."""
