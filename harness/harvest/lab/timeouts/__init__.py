"""The suites and workloads for time-outs."""
