"""What a trace holds, and what other policies would do with it."""
