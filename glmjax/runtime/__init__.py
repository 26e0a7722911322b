"""How code runs: precision, compilation, devices and threads. It knows nothing of statistics."""
