"""A fitted model as a header and plain arrays, and back. `docs/saving.md` describes the format."""
