"""Better policies, from logs alone."""
