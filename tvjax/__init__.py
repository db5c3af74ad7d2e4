"""Track the minimizer of a changing convex objective, with a few gradient steps a round."""

from tvjax import losses
from tvjax._module import static
from tvjax._parameters import parameter
from tvjax.convex import *
from tvjax.drivers.closed_loop import ClosedLoopRun, closed_loop, recede
from tvjax.drivers.run import Run, TrackingError, TrackingWarning
from tvjax.drivers.track import track
from tvjax.objective import Objective
from tvjax.status import Status
from tvjax.trackers.apg1 import TVAPGn, TVAPGr
from tvjax.trackers.base import Tracker
from tvjax.trackers.orpg import ORPG
from tvjax.trackers.prediction_correction import PredictionCorrection
from tvjax.trackers.smooth import BoundedTracker, SmoothTracker
from tvjax.trackers.state import State, point
from tvjax.trackers.steps import apg1_step, apg2_step, pg_step, prox_step
from tvjax.trackers.sword import Sword
from tvjax.trackers.swordpp import SwordPP
from tvjax.trackers.tvapg import TVAPG
from tvjax.trackers.tvapge import TVAPGe
from tvjax.trackers.tvpg import TVPG
from tvjax import problems
from tvjax.trackers.adaptive import Adaptive
from tvjax.minimize import minimize, Minimum, ConvergenceError
from tvjax.estimates import estimate_delta, estimate_smoothness
from tvjax.trackers.safeguarded import Safeguarded
