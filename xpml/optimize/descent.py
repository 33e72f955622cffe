"""The settings of the descent methods, and textbook batch gradient descent."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from xpml.backend import Array, Namespace
from xpml.data import settings
from xpml.optimize.directions import BarzilaiBorwein, CurvaturePairs, Direction
from xpml.optimize.geometry import Geometry
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result
from xpml.optimize.stopping import DivergenceGuard, Forecast, allowed_gap, extrapolated_gap

#: From x, with a row for each independent problem, to their costs and the gradient.
Costs = Callable[[Array], tuple[Array, Array]]
Step = tuple[Array, Array, Array]  # x after a step, and the costs and gradient there.
_NAMES = {"lbfgs": "L-BFGS", "gd": "gradient descent", "sgd": "SGD", "adam": "Adam"}


class Descent(NamedTuple):
    """An iterative solver and its checked settings. `None` stands for "auto"."""

    solver: str
    rate: float | None = None
    momentum: float | None = None
    batch_size: int | None = None
    shuffle: bool = True
    random_state: Any = None
    is_automatic: bool = False  # Whether the user left the choice of solver open.

    @classmethod
    def checked(
        cls,
        solver: str,
        learning_rate: Any,
        momentum: Any,
        batch_size: Any = "auto",
        shuffle: Any = True,
        random_state: Any = None,
        is_automatic: bool = False,
    ) -> "Descent":
        """From the arguments as the user gave them."""
        rate = settings.unless_auto(settings.number, "learning_rate", learning_rate, ends="()")
        momentum = settings.unless_auto(settings.number, "momentum", momentum, high=1)
        batch_size = settings.unless_auto(settings.integer, "batch_size", batch_size)
        rate, shuffle = None if solver == "lbfgs" else rate, settings.flag("shuffle", shuffle)
        return cls(solver, rate, momentum, batch_size, shuffle, random_state, is_automatic)

    @property
    def name(self) -> str:
        """The solver as `method_` spells it."""
        return _NAMES[self.solver]

    @property
    def is_stochastic(self) -> bool:
        return self.solver in ("sgd", "adam")

    def direction(self, xp: Namespace, like: Array) -> Direction:
        """For a line-search method on points like this one."""
        if self.solver == "lbfgs":
            return CurvaturePairs(xp, like)
        return BarzilaiBorwein(xp, like, self.momentum or 0)


def gradient_steps(fun: Costs, x: Array, gradient: Array, descent: Descent) -> Iterator[Step]:
    """v ← momentum · v − rate · gradient, then x ← x + v."""
    velocity = 0 * x
    while True:
        velocity = (descent.momentum or 0) * velocity - descent.rate * gradient
        x = x + velocity
        costs, gradient = fun(x)
        yield x, costs, gradient


def at_given_rate(
    xp: Namespace,
    steps: Iterator[Step],
    geometry: Geometry,
    descent: Descent,
    monitor: Monitor,
    describe: Callable[[Array], Any],
    reference: float,
) -> Result:
    """Follow the steps until they settle, or blow up beside the `reference` cost.

    The geometry only ends the run, and is asked for its Hessian as seldom as will do.
    """
    guard, is_settled, next_forecast = DivergenceGuard(descent.rate, reference), False, 0.0
    while monitor.allows_step() and not is_settled:
        x, costs, gradient = next(steps)
        guard.add(cost := sum(costs := xp.floats(costs)))
        monitor.record(cost, x, describe)
        allowed, past = allowed_gap(monitor.tol, cost, sum(geometry.floors)), guard.costs
        is_due = monitor.n_iter >= min(next_forecast, monitor.max_iter)
        if monitor.tol and not geometry.is_convex:
            is_settled = extrapolated_gap(past, max(len(past) // 8, 5)) <= allowed
        elif monitor.tol and is_due and past[-2:][0] - cost <= 3 * allowed:
            next_forecast = 1.1 * monitor.n_iter
            is_settled = Forecast.at(xp, geometry, x, costs, gradient).is_within(allowed)
    guard.finish()
    return Result(x, monitor.stop(is_settled), descent.name)
