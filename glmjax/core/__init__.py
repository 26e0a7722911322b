"""Pure JAX on arrays. Nothing here imports from the rest of the package."""
