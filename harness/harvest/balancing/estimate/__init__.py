"""What a log holds, and what other policies would do with its requests."""
