"""Newton's method for a small classification problem, whose time is mostly the count of its calls.

It handles the ordinary case only. At any sign of trouble it hands θ on to the next route.
"""

from collections.abc import Iterator
from typing import NamedTuple

from xpml import speed
from xpml.backend import Array, Namespace
from xpml.data import Block
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.linear_model import LinearObjective, block_terms, logits
from xpml.optimize.stopping import allowed_gap
from xpml.solvers.linear.check import Measures, Proposal
from xpml.solvers.linear.hessian import joint_hessian
from xpml.solvers.linear.sampling import by_class
from xpml.solvers.linear.task import Task

_MOST_INFLATION = 1e8  # A step keeps half of float64's digits.
_MOST_HALVINGS = 8  # A step that needs more is far from any parabola.
_MOST_STEPS = 25  # Ordinary fits take five to fifteen.
_MOST_UNPENALISED_STEPS = 10  # Longer, and the classes are probably separable.
_LOCAL_LOGITS = 0.1  # A step that moves no logit further than this leaves the Hessian as it is.


def is_small(objective: LinearObjective) -> bool:
    """Whether the objective is one problem, whose exact Hessian costs next to nothing."""
    rows, loss = objective.rows, objective.loss
    m, width = rows.n_rows, (1 + rows.n_features) * rows.n_outputs
    is_one_problem, scale = rows.n_outputs == 1 or loss.couples_outputs, rows.xp.work_per_call
    is_cheap = (m + width) * width**2 <= speed.NEWTON_FLOPS * scale
    fits = rows.is_dense and rows.is_local and m * width <= speed.NEWTON_VALUES * scale
    return is_one_problem and is_cheap and fits


def proposals(task: Task) -> Iterator[Proposal]:
    """Full steps, halved while they raise the cost."""
    objective, monitor, xp = task.objective, task.monitor, task.objective.rows.xp
    problem, first_step, is_last = _Problem(objective), monitor.n_iter, False
    m, tol = objective.rows.total_weight, max(monitor.tol, 4 * xp.eps(xp.double))
    limit = first_step + (_MOST_STEPS if objective.penalty else _MOST_UNPENALISED_STEPS)
    centre = problem.centre

    def describe(theta: Array) -> Array:
        return task.describe(uncentred(xp, theta, centre))

    here = problem.at(centred(xp, task.start(), centre))
    cost = float(here.costs[0])
    while not is_last and monitor.allows_step(limit):
        hessian = problem.hessian(here.z)
        if (step := problem.step(hessian, here.gradient)) is None:
            break
        there = problem.at(here.theta - step)
        slope, lower = xp.scalars(xp.sum(here.gradient * step), there.costs[0])
        is_near = slope / 2 <= allowed_gap(tol, cost)
        is_near = is_near and bool(xp.max(xp.abs(there.z - here.z)) < _LOCAL_LOGITS)
        is_doubted = is_near or not (objective.penalty or monitor.n_iter > first_step)
        if not slope >= 0 or (is_doubted and not _is_regular(xp, hessian)):
            break
        for _ in range(_MOST_HALVINGS):
            if lower <= cost or is_near:
                break
            there = problem.at(here.theta - (step := step / 2))
            lower = float(there.costs[0])
        else:
            break
        here, cost, is_last = there, lower, is_near
        monitor.record(cost / m, here.theta, describe)
    measured = None
    if is_last:
        monitor.run_out(cost / m, here.theta, describe)
        measured = Measures(here.costs / m, here.gradient, centre, problem.diagonal(hessian))
    if monitor.n_iter > first_step:
        yield Proposal(uncentred(xp, here.theta, centre), monitor.stop(is_last), "Newton", measured)


def _is_regular(xp: Namespace, hessian: Array) -> bool:
    """Whether no parameter is so nearly fixed by the others that a step's forecast is unsafe."""
    floors = xp.diag(xp.linalg.diagonal(hessian) / _MOST_INFLATION)
    return xp.cholesky(hessian - floors) is not None


class _Point(NamedTuple):
    """θ, its logits, and m times the cost and gradient."""

    theta: Array
    z: Array
    costs: Array
    gradient: Array


class _Problem:
    """The objective on a centred float64 copy of X. The Hessian is for scaled columns."""

    def __init__(self, objective: LinearObjective) -> None:
        rows, xp, l2 = objective.rows.in_float64(), objective.rows.xp, objective.penalty.l2
        block, constant = rows.block(0, rows.n_rows), float(objective.intercept)
        # One wild value would move a mean so far that the others lost their digits.
        few = xp.sort(block.X[:: max(rows.n_rows // 15, 1), :], axis=0, stable=False)
        self.xp, self.objective, self.centre = xp, objective, few[few.shape[0] // 2, :] * constant
        self._block = Block(X := block.X - self.centre, *block[1:])
        ones = xp.full((rows.n_rows, 1), constant, dtype=xp.double)
        squares = xp.concat([ones[0, :] + (1 - constant), xp.sum(X * X, axis=0) + l2])
        rows.require_finite(squares)
        self._scale, self._penalty = xp.sqrt(squares)[:, None], l2 / squares
        self._penalty[0] = 1 - constant  # An absent θ₀ is held at 0 by a penalty of its own.
        self._A = xp.concat([ones, X], axis=1) / self._scale.T
        self._stiffness = xp.diag(self._penalty)

    def at(self, theta: Array) -> _Point:
        xp, objective, z = self.xp, self.objective, logits(self.xp, theta, self._block.X)
        terms = block_terms(xp, objective.loss, z, self._block)
        return _Point(theta, z, *objective.penalised(theta, *terms))

    def hessian(self, z: Array) -> Array:
        """m times the Hessian; for softmax, one output after another."""
        xp, A = self.xp, self._A
        if z.shape[1] == 1:
            curvature = self._block.weighted(self.objective.loss.curvature(xp, z))
            return xp.matmul(A.T, A * curvature) + self._stiffness
        spread = by_class(xp, A, z)
        return joint_hessian(xp, xp.matmul(spread.T, self._block.weighted(spread)), self._penalty)

    def diagonal(self, hessian: Array) -> Array:
        """In the user's units and θ's shape."""
        by_output = self.xp.reshape(self.xp.linalg.diagonal(hessian), (-1, self._scale.shape[0]))
        return by_output.T * self._scale**2

    def step(self, hessian: Array, gradient: Array) -> Array | None:
        """The inverse Hessian times the gradient, or `None` if there is no inverse."""
        xp, k, scaled = self.xp, gradient.shape[1], gradient / self._scale
        step = xp.solution(hessian, scaled if k == 1 else xp.reshape(scaled.T, (-1, 1)))
        if step is not None and k > 1:
            step = xp.reshape(step, (k, -1)).T
            step = step - xp.sum(step, axis=1, keepdims=True) / k  # Softmax ignores what all share.
        return None if step is None else step / self._scale
