"""Newton's method for a small classification problem, whose time is mostly the count of its calls.

It handles the ordinary case only. At any sign of trouble it hands θ on to the careful solver.
"""

from xpml.backend import Array, Namespace
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import SQUARED, softmax
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.check import Measures, Proposal
from xpml.solvers.linear.hessian import joint_hessian

_MOST_VALUES = 1 << 17
_MOST_FLOPS = 2e7  # In one Hessian.
_MOST_INFLATION = 1e8
_MOST_HALVINGS = 8
_MOST_STEPS = 25
_MOST_UNPENALISED_STEPS = 10  # Longer, and the classes are probably separable.
_LOCAL_LOGITS = 0.1  # A step that moves no logit further than this leaves the Hessian as it is.


def is_small(objective: LinearObjective) -> bool:
    """Whether the objective is one problem, whose exact Hessian costs next to nothing."""
    rows, loss = objective.rows, objective.loss
    m, width = rows.n_rows, (1 + rows.n_features) * rows.n_outputs
    return (
        loss is not SQUARED
        and (rows.n_outputs == 1 or loss.couples_outputs)
        and rows.is_dense
        and rows.is_local
        and m * width <= _MOST_VALUES * rows.xp.work_per_call
        and (m + width) * width**2 <= _MOST_FLOPS * rows.xp.work_per_call
    )


def newton(objective: LinearObjective, theta: Array, monitor: Monitor) -> Proposal:
    """A better θ, of shape (1 + features, outputs)."""
    problem, xp = _Problem(objective), objective.rows.xp
    x = problem.scaled(theta)
    z = xp.matmul(problem.A, x)
    cost, gradient = problem.evaluate(x, z)
    cost = float(cost)
    limit = _MOST_STEPS if objective.l2 else _MOST_UNPENALISED_STEPS
    while monitor.allows_step(limit) and not monitor.is_settled:
        hessian = problem.hessian(z)
        if (step := problem.step(hessian, gradient)) is None:
            break
        shift = xp.matmul(problem.A, step)
        further, logits = x + step, z + shift
        lower, its_gradient = problem.evaluate(further, logits)
        slope, lower = xp.scalars(xp.sum(gradient * step), lower)
        gain = -slope / 2
        is_last = gain <= monitor.tol * cost and float(xp.max(xp.abs(shift))) < _LOCAL_LOGITS
        is_doubted = is_last or not (objective.l2 or monitor.n_iter)
        if not gain >= 0 or (is_doubted and not _is_regular(xp, hessian)):
            break
        for _ in range(_MOST_HALVINGS):
            if lower <= cost or is_last:
                break
            step, shift = step / 2, shift / 2
            further, logits = x + step, z + shift
            lower, its_gradient = problem.evaluate(further, logits)
            lower = float(lower)
        else:
            break
        x, z, cost, gradient, monitor.is_settled = further, logits, lower, its_gradient, is_last
        monitor.record(cost / objective.rows.total_weight, x, problem.unscaled)
    measures = problem.measures(cost, gradient, hessian) if monitor.is_settled else None
    return Proposal(problem.unscaled(x) if monitor.n_iter else theta, "Newton", measures)


def _is_regular(xp: Namespace, hessian: Array) -> bool:
    """Whether no parameter is so nearly fixed by the others that a step's forecast is unsafe."""
    inverse = xp.solution(hessian, xp.eye(hessian.shape[0], dtype=xp.double))
    if inverse is None:
        return False
    inflation = xp.linalg.diagonal(inverse) * xp.linalg.diagonal(hessian)
    return bool(xp.all((inflation > 0.5) & (inflation < _MOST_INFLATION)))


class _Problem:
    """m times the objective, on A = [1, X] with X centred and scaled."""

    def __init__(self, objective: LinearObjective) -> None:
        rows, xp = objective.rows, objective.rows.xp
        rows = rows if rows.dtype == xp.double else rows.but(dtype=xp.double)
        block = rows.block(0, rows.n_rows)
        self.xp, self.loss, self.y = xp, objective.loss, block.y
        self.weight = None if block.weight is None else block.weight[:, None]
        self.total_weight = objective.rows.total_weight
        self.constant = float(objective.intercept)
        # One wild value would move a mean so far that the others lost their digits.
        few = xp.sort(block.X[:: max(rows.n_rows // 15, 1), :], axis=0, stable=False)
        self.centre = few[few.shape[0] // 2, :][None, :] * self.constant
        X = block.X - self.centre
        squares = xp.sum(X * X, axis=0, keepdims=True) + objective.l2
        rows.require_finite(squares)
        self.unscale = 1 / xp.sqrt(squares.T)
        ones = xp.full((rows.n_rows, 1), self.constant, dtype=xp.double)
        self.A = xp.concat([ones, X * self.unscale.T], axis=1)
        # An absent θ₀ is held at 0 by a penalty of its own.
        self.penalty = xp.concat([1 - ones[:1, :], objective.l2 * self.unscale**2])
        self._stiffness = xp.diag(self.penalty[:, 0])

    def scaled(self, theta: Array) -> Array:
        slopes = theta[1:, :]
        return self.xp.concat(
            [theta[:1, :] + self.xp.matmul(self.centre, slopes), slopes / self.unscale]
        )

    def unscaled(self, x: Array) -> Array:
        slopes = x[1:, :] * self.unscale
        return self.xp.concat([x[:1, :] - self.xp.matmul(self.centre, slopes), slopes])

    def measures(self, cost: float, gradient: Array, hessian: Array) -> Measures:
        """The same in the user's units."""
        xp = self.xp
        scale = xp.concat([self.A[:1, :1], 1 / self.unscale])
        diagonal = xp.reshape(xp.linalg.diagonal(hessian), gradient.shape[::-1]).T
        diagonal = xp.concat([diagonal[:1, :], diagonal[1:, :] / self.unscale**2])
        return Measures(cost / self.total_weight, gradient * scale, self.centre[0, :], diagonal)

    def _weighted(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def evaluate(self, x: Array, z: Array) -> tuple[Array, Array]:
        """The cost and gradient at x, whose logits are z."""
        xp, pull = self.xp, self.penalty * x
        losses, residual = self.loss.evaluate(xp, z, self.y)
        cost = xp.sum(self._weighted(losses)) + xp.sum(pull * x) / 2
        return cost, xp.matmul(self.A.T, self._weighted(residual)) + pull

    def hessian(self, z: Array) -> Array:
        """At the point whose logits are z; for softmax, one output after another."""
        xp, A = self.xp, self.A
        if z.shape[1] == 1:
            return xp.matmul(A.T, A * self._weighted(self.loss.curvature(xp, z))) + self._stiffness
        spread = xp.reshape(softmax(xp, z)[:, :, None] * A[:, None, :], (A.shape[0], -1))
        return joint_hessian(xp, xp.matmul(spread.T, self._weighted(spread)), self.penalty[:, 0])

    def step(self, hessian: Array, gradient: Array) -> Array | None:
        """The Newton step, or `None` if the Hessian is singular."""
        xp, k = self.xp, gradient.shape[1]
        step = xp.solution(hessian, -xp.reshape(gradient.T, (-1, 1)))
        if step is None or k == 1:
            return step
        step = xp.reshape(step, (k, -1)).T
        return step - xp.sum(step, axis=1, keepdims=True) / k  # Softmax ignores what all share.
