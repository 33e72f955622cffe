"""θ ← θ − rate · gradient, on the user's own columns and with the user's own rate."""

from collections.abc import Iterator

from xpml.optimize.descent import Step, at_given_rate
from xpml.optimize.epochs import Epochs
from xpml.optimize.lbfgs import LBFGS
from xpml.optimize.result import Stop
from xpml.solvers.linear.check import Proposal
from xpml.solvers.linear.curvature import Curvature
from xpml.solvers.linear.stochastic import linear_epochs, theta_of
from xpml.solvers.linear.task import Task


def proposals(task: Task) -> Iterator[Proposal]:
    """The curvature only says when to stop."""
    objective, descent, monitor, theta = task.objective, task.descent, task.monitor, task.start()
    xp, curvature = objective.rows.xp, Curvature(objective, monitor)
    costs, gradient = objective(xp.zeros_like(theta))
    objective.rows.require_finite(gradient)
    reference, x, describe = float(xp.sum(costs)), curvature.packed(theta), curvature.theta
    if descent.is_stochastic:
        steps = _epochs(linear_epochs(objective, theta, descent), descent.rate, curvature)
        end = at_given_rate(xp, steps, curvature, descent, monitor, describe, reference)
        end.stop = Stop.NOISY if end.stop is Stop.OUT_OF_STEPS else end.stop
    else:
        search = LBFGS(xp, curvature.evaluate, x, curvature, xp.eps(objective.rows.dtype), descent)
        end = search.run(monitor, describe, reference)
    measured = curvature.measured_at(end.x, xp.zeros_like(theta[1:, 0]))
    yield Proposal(curvature.theta(end.x), end.stop, f"{end.route}, given rate", measured)


def _epochs(epochs: Epochs, rate: float | None, curvature: Curvature) -> Iterator[Step]:
    rates = epochs.xp.full(epochs.n_steps, rate, dtype=epochs.xp.double)
    while True:
        epochs.run(epochs.order(), rates)
        yield (x := curvature.packed(theta_of(epochs))), *curvature.evaluate(x)
