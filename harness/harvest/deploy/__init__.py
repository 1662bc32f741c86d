"""Config for a user's own servers."""
