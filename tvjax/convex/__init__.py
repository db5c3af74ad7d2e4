"""Sets and penalties, each with an exact proximal operator."""

from tvjax.convex.balls import Ball, L1Ball
from tvjax.convex.base import Convex, ConvexSet, gap_bound
from tvjax.convex.boxes import Box, Reals
from tvjax.convex.group_lasso import GroupLasso
from tvjax.convex.l1 import L1, ElasticNet
from tvjax.convex.linear import Affine, HalfSpace
from tvjax.convex.product import Product
from tvjax.convex.sums import BoxSum, Simplex

__all__ = [
    "L1",
    "Affine",
    "Ball",
    "Box",
    "BoxSum",
    "Convex",
    "ConvexSet",
    "ElasticNet",
    "GroupLasso",
    "HalfSpace",
    "L1Ball",
    "Product",
    "Reals",
    "Simplex",
    "gap_bound",
]
