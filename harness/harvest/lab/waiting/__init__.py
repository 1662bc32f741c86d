"""The suites and workloads for waiting."""
