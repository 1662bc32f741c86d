"""Models of an upstream, fitted to its log."""
