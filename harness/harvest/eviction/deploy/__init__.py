"""Works with a user's own Redis."""
