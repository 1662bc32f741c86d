"""Which key a full cache should evict."""
