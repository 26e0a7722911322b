"""Drives the core over data on the host, and turns its symptoms into verdicts."""
