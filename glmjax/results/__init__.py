"""A fitted model: its figures, its inference, its summary and its file."""
