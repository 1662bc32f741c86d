"""How long to wait for an unresponsive machine."""
