"""The types that stand for arrays while JAX traces."""

import jax
from jax.core import ShapedArray as ShapedArray
from jax.core import Tracer

from tvjax._core.types import PyTree


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))
