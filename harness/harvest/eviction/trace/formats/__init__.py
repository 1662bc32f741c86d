"""One file for each format of trace. `trace.registry` lists them, and says what each must have."""
