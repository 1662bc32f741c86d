"""Learns an eviction policy from a trace."""
