"""Benchmarks, which `python -m benchmarks` lists. They need the extra `bench`, and use float64."""

import os
import sys
import warnings

# Some machines tell OpenBLAS that the processor is an older one, which would slow NumPy.
if "numpy" not in sys.modules:
    for name in list(os.environ):
        if name.startswith("OPENBLAS_") and not name.endswith("_THREADS"):
            del os.environ[name]

import jax  # It loads NumPy, which reads those variables.

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
