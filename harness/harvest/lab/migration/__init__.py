"""The suites and workloads for migration."""
