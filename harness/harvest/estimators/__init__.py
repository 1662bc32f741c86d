"""What another policy would have scored, from logs alone."""
