"""The machinery that starts, watches and stops servers and load, in containers or natively."""
