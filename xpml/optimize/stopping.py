"""When to stop: once the gap to the least cost is within `tol`, or once the cost blows up.

The gap is not known, so each method estimates it in the best way that it can afford.
"""

import math
from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.exceptions import DivergenceError
from xpml.optimize.geometry import Geometry

#: A proven bound on the gap is far from tight, so it may exceed the tolerance so many times.
PROOF_SLACK = 1e4
_WINDOW_STEPS = 100  # The mean cost over so many mini-batches has little of their noise left.


def allowed_gap(tol: float, cost: float, floor: float = 0.0) -> float:
    """`tol` is relative. The floor lets a fit end whose cost tends to 0."""
    return max(tol * abs(cost), floor)


def extrapolated_gap(costs: list[float], span: int) -> float:
    """What is left to gain if the gains of each `span` steps go on shrinking as they have."""
    if len(costs) <= 2 * span:
        return math.inf
    oldest, middle, newest = costs[-1 - 2 * span :: span]
    earlier, later = abs(oldest - middle), abs(middle - newest)
    return later * earlier / (earlier - later) if earlier > later else later and math.inf


class Forecast(NamedTuple):
    """The Newton step from x by a fresh Hessian, and the gap that it would close."""

    geometry: Geometry
    x: Array
    costs: list[float]
    step: Array
    gap: float

    @classmethod
    def at(
        cls, xp: Namespace, geometry: Geometry, x: Array, costs: list[float], gradient: Array
    ) -> "Forecast":
        geometry.refresh(x, [True] * len(costs))
        step = -geometry.solve(gradient)
        return cls(geometry, x, costs, step, -float(xp.sum(gradient * step)) / 2)

    def is_within(self, allowed: float) -> bool:
        geometry, x, costs, step, gap = self
        return gap <= allowed and all(geometry.confirms(x, step, costs, [True] * len(costs)))


class Plateaus:
    """Counts the windows of noisy epochs whose mean cost did not beat the best by `tol`."""

    def __init__(self, tol: float, floor: float, n_steps: int) -> None:
        self.count = 0
        self._tol, self._floor = tol, floor
        self._width = min(math.ceil(_WINDOW_STEPS / n_steps), 25)
        self._window: list[float] = []
        self._best = math.inf

    def is_reached(self, cost: float, resets: bool) -> bool:
        self._window.append(cost)
        if not self._tol or len(self._window) < self._width:
            return False
        mean, self._window = sum(self._window) / self._width, []
        is_flat = self._best - mean < allowed_gap(self._tol, mean, self._tol * self._floor)
        self._best = min(self._best, mean)
        self.count = self.count + 1 if is_flat else 0 if resets else self.count
        return is_flat


class DivergenceGuard:
    """Follows the cost under a fixed learning rate. `reference` is the cost of knowing nothing."""

    def __init__(self, rate: float | None, reference: float, blown_up: float = 1e3) -> None:
        self._rate, self._reference = rate, abs(reference) or 1.0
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
