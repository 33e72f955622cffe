"""The settings of the descent methods, and textbook batch gradient descent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from xpml.backend import Array, Namespace
from xpml.data import settings
from xpml.exceptions import DivergenceError
from xpml.optimize.directions import BarzilaiBorwein, CurvaturePairs, Direction
from xpml.optimize.lbfgs import Geometry
from xpml.optimize.monitor import Monitor


@dataclass(frozen=True)
class Descent:
    """An iterative solver and its checked settings. `None` stands for "auto"."""

    solver: str
    rate: float | None = None
    momentum: float | None = None
    batch_size: int | None = None
    shuffle: bool = True
    random_state: Any = None

    @classmethod
    def checked(
        cls,
        solver: str,
        learning_rate: Any,
        momentum: Any,
        batch_size: Any = "auto",
        shuffle: Any = True,
        random_state: Any = None,
    ) -> "Descent":
        """From the arguments as the user gave them."""
        rate = settings.unless_auto(settings.number, "learning_rate", learning_rate, ends="()")
        return cls(
            solver,
            None if solver == "lbfgs" else rate,
            settings.unless_auto(settings.number, "momentum", momentum, high=1),
            settings.unless_auto(settings.integer, "batch_size", batch_size),
            settings.flag("shuffle", shuffle),
            random_state,
        )

    @property
    def name(self) -> str:
        """The solver as `method_` spells it."""
        return {"lbfgs": "L-BFGS", "gd": "gradient descent", "sgd": "SGD", "adam": "Adam"}[
            self.solver
        ]

    @property
    def is_stochastic(self) -> bool:
        return self.solver in ("sgd", "adam")

    @property
    def memory(self) -> Callable[[Namespace, Array], Direction]:
        """What a line-search method with these settings remembers."""
        return (
            CurvaturePairs
            if self.solver == "lbfgs"
            else partial(BarzilaiBorwein, momentum=self.momentum or 0)
        )


class DivergenceGuard:
    """Follows the cost under a fixed learning rate. `reference` is the cost of knowing nothing."""

    def __init__(self, descent: Descent, reference: float, blown_up: float = 1e3) -> None:
        self._rate, self._reference = descent.rate, abs(reference) or 1.0
        self._start, self._blown_up = reference, blown_up
        self.costs: list[float] = []

    def add(self, cost: float) -> None:
        """Note a cost, and raise at once if it has exploded."""
        self.costs.append(cost)
        if not (math.isfinite(cost) and cost - self._start <= self._blown_up * self._reference):
            self._fail()

    def finish(self) -> None:
        """Raise if the run ended much worse than it began, or on its way up."""
        last = self.costs[-6:]
        is_rising = len(last) == 6 and all(map(float.__lt__, last, last[1:]))
        least = min(self.costs)
        if last[-1] - self._start > self._reference or (
            is_rising and last[-1] - least > abs(least) + 1e-3 * self._reference
        ):
            self._fail()

    def _fail(self) -> None:
        raise DivergenceError(
            f"The cost went from {self._start:.3g} to {self.costs[-1]:.3g} by step "
            f"{len(self.costs)}, so learning_rate={self._rate:g} is too large for this data: use "
            "learning_rate='auto', or a smaller rate, or scale the features."
        )

    def extrapolated_gap(self) -> float:
        """What is left to gain if the last steps' gains go on shrinking as they have."""
        span = max(len(self.costs) // 8, 5)
        if len(self.costs) <= 2 * span:
            return math.inf
        oldest, middle, newest = self.costs[-1 - 2 * span], self.costs[-1 - span], self.costs[-1]
        earlier, later = abs(oldest - middle), abs(middle - newest)
        if not later:
            return 0.0
        return later * earlier / (earlier - later) if earlier > later else math.inf


class GapTest:
    """Decides by the Hessian whether a point is within `tol`, sparing its cost where it can."""

    def __init__(self, xp: Namespace, geometry: Geometry, monitor: Monitor) -> None:
        self._xp, self._geometry, self._monitor = xp, geometry, monitor
        self._next_step = 0.0

    def passes(self, x: Array, costs: list[float], gradient: Array, watch: DivergenceGuard) -> bool:
        geometry, monitor = self._geometry, self._monitor
        allowed = max(monitor.tol * abs(sum(costs)), sum(geometry.floors))
        if not monitor.tol or not geometry.is_convex:
            return monitor.tol > 0 and watch.extrapolated_gap() <= allowed
        gained = watch.costs[-2] - watch.costs[-1] if len(watch.costs) > 1 else 0
        if gained > 3 * allowed or monitor.n_iter < min(self._next_step, monitor.max_iter):
            return False
        self._next_step = 1.1 * monitor.n_iter
        everything = [True] * len(costs)
        geometry.refresh(x, everything)
        step = -geometry.solve(gradient)
        gap = -float(self._xp.sum(gradient * step)) / 2
        return gap <= allowed and all(geometry.confirms(x, step, costs, everything))


def gradient_descent(
    xp: Namespace,
    fun: Callable[[Array], tuple[Array, Array]],
    x: Array,
    geometry: Geometry,
    descent: Descent,
    monitor: Monitor,
    *,
    describe: Callable[[Array], Any],
    reference: float = -math.inf,
) -> Array:
    """v ← momentum · v − rate · gradient, then x ← x + v. The geometry only ends the run."""
    costs, gradient = fun(x)
    watch = DivergenceGuard(descent, max(reference, float(xp.sum(costs))))
    test, velocity = GapTest(xp, geometry, monitor), xp.zeros_like(x)
    while monitor.allows_step() and not monitor.is_settled:
        velocity = (descent.momentum or 0) * velocity - descent.rate * gradient
        x = x + velocity
        costs, gradient = fun(x)
        costs = xp.floats(costs)
        watch.add(sum(costs))
        monitor.record(sum(costs), x, describe)
        monitor.is_settled = test.passes(x, costs, gradient, watch)
    watch.finish()
    return x
