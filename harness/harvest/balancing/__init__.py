"""Which server should get a request."""
