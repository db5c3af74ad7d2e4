"""Steps by sparse matrices, for large programs."""
