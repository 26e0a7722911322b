"""Design matrices on the host, cut on demand into pieces of a few fixed shapes."""
