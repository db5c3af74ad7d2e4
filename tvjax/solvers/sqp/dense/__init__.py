"""Steps by dense matrices, for small programs."""
