"""A proxy's time-outs and retries."""
