"""tvopt's predictors of the cost, with its forward-backward solver."""

from typing import Any

import jax
import numpy as np
from tvopt import costs, prediction, sets, solvers

from benchmarks.peers import first_order
from tvjax.problems import Problem


def decisions(problem: Problem, steps: int, *, step: float, order: int, ahead: int) -> np.ndarray:
    """The prediction that is made in each round, with steps of `step / L`.

    `ahead` of the gradients go to the predicted cost, and the rest to the round itself. A gradient
    of an extrapolated cost takes `order` of them. Order 0 is the Taylor prediction, whose Hessian,
    drift and ten steps on its model are all free.
    """
    f, g, step = _Loss(problem), _Penalty(problem), step / float(problem.smoothness)
    model = (
        prediction.ExtrapolationPrediction(f, order) if order else prediction.TaylorPrediction(f)
    )
    predicting = ahead // order if order else 10
    correcting = steps - predicting * order
    x, made = problem.x0[:, None], []
    with np.errstate(all="ignore"):  # A long step may diverge.
        for t in range(len(problem.rounds)):
            x = solvers.fbs({"f": f.sample(t), "g": g}, step, x_0=x, num_iter=correcting)
            model.update(*((t,) if order else (t, x)))
            x = solvers.fbs({"f": model, "g": g}, step, x_0=x, num_iter=predicting)
            made.append(x[:, 0])
    return np.array(made)


class _Loss(costs.Cost):
    def __init__(self, problem: Problem) -> None:
        super().__init__(sets.R(problem.x0.size, 1), sets.T(1, t_max=len(problem.rounds)))
        self.objectives, self.smooth = (
            list(map(first_order.objectives_of(problem), problem.rounds)),
            2,
        )

    def gradient(self, x: np.ndarray, t: int) -> np.ndarray:
        return np.asarray(first_order.value_and_grad(self.objectives[t], x[:, 0])[1])[:, None]

    def hessian(self, x: np.ndarray, t: int) -> np.ndarray:
        return np.asarray(_hessian(self.objectives[t], x[:, 0]))


class _Penalty(costs.Cost):
    def __init__(self, problem: Problem) -> None:
        super().__init__(sets.R(problem.x0.size, 1))
        self.prox = jax.jit(lambda v, step: problem.g.prox(v[:, 0], step)[:, None])

    def proximal(self, x: np.ndarray, penalty: float = 1.0) -> np.ndarray:
        return np.asarray(self.prox(x, penalty))


@jax.jit
def _hessian(f: Any, x: jax.Array) -> jax.Array:
    return jax.jacfwd(f.grad)(x)
