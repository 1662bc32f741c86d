"""Works with a user's own Nginx."""
