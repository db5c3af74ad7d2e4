"""Benchmarks against other libraries. They need the extra `bench`, and run in float64."""

import warnings

import jax

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
