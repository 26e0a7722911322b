"""Design matrices on the host, cut on demand into blocks of a few fixed shapes."""
