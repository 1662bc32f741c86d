"""Learns a balancing policy from an access log."""
