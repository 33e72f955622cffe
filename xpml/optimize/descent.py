"""The settings of the descent methods, and textbook batch gradient descent."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from xpml.backend import Array, Namespace
from xpml.data import settings
from xpml.optimize.directions import BarzilaiBorwein, CurvaturePairs, Direction
from xpml.optimize.geometry import Geometry
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result
from xpml.optimize.stopping import DivergenceGuard, FixedRateTest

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


def gradient_descent(
    xp: Namespace,
    fun: Callable[[Array], tuple[Array, Array]],
    x: Array,
    geometry: Geometry,
    descent: Descent,
    monitor: Monitor,
    describe: Callable[[Array], Any],
    reference: float = -math.inf,
) -> Result:
    """v ← momentum · v − rate · gradient, then x ← x + v. The geometry only ends the run."""
    costs, gradient = fun(x)
    guard = DivergenceGuard(descent.rate, max(reference, float(xp.sum(costs))))
    test, velocity, is_settled = FixedRateTest(xp, geometry, monitor, guard), 0 * x, False
    while monitor.allows_step() and not is_settled:
        velocity = (descent.momentum or 0) * velocity - descent.rate * gradient
        x = x + velocity
        costs, gradient = fun(x)
        guard.add(sum(costs := xp.floats(costs)))
        monitor.record(sum(costs), x, describe)
        is_settled = test.passes(x, costs, gradient)
    guard.finish()
    return Result(x, monitor.stop(is_settled), descent.name)
