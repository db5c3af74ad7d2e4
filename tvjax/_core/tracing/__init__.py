"""Every use of jaxprs and of JAX's inner modules."""
