"""Times glmjax beside its peers: `python -m benchmarks --help`."""
