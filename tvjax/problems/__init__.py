"""`Problem`, the built-in problems, and the paper's set-up of its trackers."""

from tvjax.problems.autoregression import Autoregression, autoregression
from tvjax.problems.box_qp import box_qp
from tvjax.problems.dispatch import dispatch
from tvjax.problems.mpc import mpc
from tvjax.problems.optima import optima
from tvjax.problems.paper import LABELS, minimizer_speed, paper_trackers
from tvjax.problems.portfolio import portfolio
from tvjax.problems.power_flow import power_flow
from tvjax.problems.problem import Problem, stack
from tvjax.problems.quartic import quartic
from tvjax.problems.sparse_logistic import sparse_logistic
from tvjax.problems.worst_case import worst_case

__all__ = [
    "LABELS",
    "Autoregression",
    "Problem",
    "autoregression",
    "box_qp",
    "dispatch",
    "minimizer_speed",
    "mpc",
    "optima",
    "paper_trackers",
    "portfolio",
    "power_flow",
    "quartic",
    "sparse_logistic",
    "stack",
    "worst_case",
]
