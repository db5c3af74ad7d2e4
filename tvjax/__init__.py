"""Track the minimizer of a changing convex objective, with a few gradient steps a round."""

from tvjax import guarantees, losses, problems
from tvjax._core.module import static
from tvjax._core.parameters import parameter
from tvjax.codegen.backend import use_backend
from tvjax.constraints import Limit, at_least, at_most, between, equal, norm_at_most
from tvjax.convex.balls import Ball, L1Ball
from tvjax.convex.base import Convex, ConvexSet, gap_bound
from tvjax.convex.boxes import Box, Reals
from tvjax.convex.group_lasso import GroupLasso
from tvjax.convex.l1 import L1, ElasticNet
from tvjax.convex.linear import Affine, HalfSpace
from tvjax.convex.matrices import NuclearNorm, PositiveSemidefinite
from tvjax.convex.product import Product
from tvjax.convex.sums import BoxSum, Simplex
from tvjax.drivers._ticking import Tick
from tvjax.drivers.checkpoint import load, save
from tvjax.drivers.closed_loop import ClosedLoopRun, closed_loop
from tvjax.drivers.horizon import recede, recede_only
from tvjax.drivers.live import Live
from tvjax.drivers.run import Run, TrackingError, TrackingWarning
from tvjax.drivers.stream import stream
from tvjax.drivers.track import track
from tvjax.estimates import estimate_delta, estimate_smoothness
from tvjax.objective import Objective
from tvjax.solvers.minimize import ConvergenceError, Minimum, minimize
from tvjax.status import Info, Status
from tvjax.trackers.adaptive import Adaptive
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import ConstrainedState
from tvjax.trackers.newton import Newton
from tvjax.trackers.optax_bridge import OptaxTracker, as_optax
from tvjax.trackers.paper.apg1 import TVAPGn, TVAPGr
from tvjax.trackers.paper.orpg import ORPG
from tvjax.trackers.paper.prediction_correction import PredictionCorrection
from tvjax.trackers.paper.sword import Sword
from tvjax.trackers.paper.swordpp import SwordPP
from tvjax.trackers.paper.tvapg import TVAPG
from tvjax.trackers.paper.tvapge import TVAPGe
from tvjax.trackers.paper.tvpg import TVPG
from tvjax.trackers.primal_dual import PrimalDual
from tvjax.trackers.safeguarded import Safeguarded
from tvjax.trackers.smooth import BoundedTracker, SmoothTracker
from tvjax.trackers.state import State, point
from tvjax.trackers.steps import (
    apg1_step,
    apg2_step,
    constraint_gradient,
    dual_step,
    pg_step,
    prox_step,
)
from tvjax.trackers.taylor import TaylorPrediction
from tvjax.trackers.wrapper import Wrapper
from tvjax.window import Window

__all__ = [
    "L1",
    "ORPG",
    "TVAPG",
    "TVPG",
    "Adaptive",
    "Affine",
    "Ball",
    "BoundedTracker",
    "Box",
    "BoxSum",
    "ClosedLoopRun",
    "ConstrainedState",
    "ConvergenceError",
    "Convex",
    "ConvexSet",
    "ElasticNet",
    "GroupLasso",
    "HalfSpace",
    "Info",
    "L1Ball",
    "Limit",
    "Live",
    "Minimum",
    "Newton",
    "NuclearNorm",
    "Objective",
    "OptaxTracker",
    "PositiveSemidefinite",
    "PredictionCorrection",
    "PrimalDual",
    "Product",
    "Reals",
    "Run",
    "Safeguarded",
    "Simplex",
    "SmoothTracker",
    "State",
    "Status",
    "Sword",
    "SwordPP",
    "TVAPGe",
    "TVAPGn",
    "TVAPGr",
    "TaylorPrediction",
    "Tick",
    "Tracker",
    "TrackingError",
    "TrackingWarning",
    "Window",
    "Wrapper",
    "apg1_step",
    "apg2_step",
    "as_optax",
    "at_least",
    "at_most",
    "between",
    "closed_loop",
    "constraint_gradient",
    "dual_step",
    "equal",
    "estimate_delta",
    "estimate_smoothness",
    "gap_bound",
    "guarantees",
    "load",
    "losses",
    "minimize",
    "norm_at_most",
    "parameter",
    "pg_step",
    "point",
    "problems",
    "prox_step",
    "recede",
    "recede_only",
    "save",
    "static",
    "stream",
    "track",
    "use_backend",
]
