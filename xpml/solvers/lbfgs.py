"""L-BFGS (Liu and Nocedal, 1989) on several independent problems at once, one in each row of x.

The problems share each evaluation, so one-vs-all needs one matrix product for all its classes.
Each has its own curvature pairs and line search, and stops on its own.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from xpml.backend import Array, Namespace
from xpml.solvers.line_search import LineSearch
from xpml.solvers.monitor import Monitor

_PAIRS = 10


class Geometry:
    """What is known of a cost's shape beyond its gradients. This base class knows nothing."""

    is_convex = False
    #: The last so many steps must also have gained less than `tol`, if `solve` is only rough.
    patience = 5
    #: The steps for which a `refresh` stays useful.
    lifetime = math.inf

    def __init__(self, floors: list[float]) -> None:
        #: For each problem, a gap that counts as closed even if the cost itself is near zero.
        self.floors = floors

    def refresh(self, x: Array, is_open: list[bool]) -> bool:
        """Make `solve` hold at x for the problems that are still open; say whether it changed."""
        return False

    def solve(self, gradient: Array) -> Array:
        """An estimate of the inverse Hessian times `gradient`."""
        return gradient

    def confirms(self, x: Array, step: Array, costs: list[float], ask: list[bool]) -> list[bool]:
        """For the problems in `ask`, whether a small predicted gain from `step` can be believed."""
        return ask


class _Point(NamedTuple):
    x: Array
    costs: list[float]
    gradient: Array


class _Pairs:
    """The latest steps s and gradient changes y, in the compact form of Byrd et al. (1994).

    It takes a few products in place of the two-loop recursion's dozens of vector operations.
    """

    def __init__(self, xp: Namespace, like: Array) -> None:
        self.xp, self.count = xp, 0
        problems, size = like.shape
        self.s = xp.zeros((problems, _PAIRS, size), dtype=like.dtype)
        self.y = xp.zeros((problems, _PAIRS, size), dtype=like.dtype)
        self.sy = xp.zeros((problems, _PAIRS, 1), dtype=like.dtype)
        # The inverse of the triangular matrix of sᵢ·yⱼ with i no newer than j.
        self.inverse = xp.zeros((problems, _PAIRS, _PAIRS), dtype=like.dtype)
        self.scale = xp.ones((problems, 1), dtype=like.dtype)

    def add(self, s: Array, y: Array, solve: Callable[[Array], Array]) -> None:
        xp, slot = self.xp, self.count % _PAIRS
        sy = xp.vecdot(s, y)[:, None]
        usable = sy > 0  # Any other pair would spoil the descent, so it gets weight 0.
        rho = 1 / xp.where(usable, sy, math.inf)
        self.scale = xp.where(usable, sy / xp.vecdot(y, solve(y))[:, None], self.scale)
        self.s[:, slot, :], self.y[:, slot, :], self.sy[:, slot, :] = s, y, sy
        self.inverse[:, slot, :] = 0.0
        self.inverse[:, :, slot] = 0.0
        overlaps = xp.matmul(self.inverse, xp.matmul(self.s, y[:, :, None]))
        self.inverse[:, :, slot] = -rho * overlaps[:, :, 0]
        self.inverse[:, slot, slot] = rho[:, 0]
        self.count += 1

    def times(self, gradient: Array, solve: Callable[[Array], Array]) -> Array:
        """The inverse Hessian that `solve` and the pairs imply, times `gradient`."""
        xp = self.xp
        alpha = xp.matmul(self.inverse, xp.matmul(self.s, gradient[:, :, None]))
        base = self.scale * solve(gradient - xp.matmul(alpha.mT, self.y)[:, 0, :])
        beta = xp.matmul((self.sy * alpha - xp.matmul(self.y, base[:, :, None])).mT, self.inverse)
        return base + xp.matmul(beta, self.s)[:, 0, :]


def lbfgs(
    xp: Namespace,
    fun: Callable[[Array], tuple[Array, Array]],
    x: Array,
    geometry: Geometry,
    monitor: Monitor,
    *,
    eps: float,
    describe: Callable[[Array], Any],
    limit: float = math.inf,
    known: tuple[Array, Array] | None = None,
) -> Array:
    """Minimise each cost of `fun(x) -> (costs, gradient)` over its row of x.

    `eps` is the precision that `fun` computes in, `describe` turns x into what a callback should
    see, and `limit` is a step count at which to hand back control early. `known` is `fun(x)`.
    """
    costs, gradient = known or fun(x)
    point = _Point(x, xp.floats(costs), gradient)
    recent = deque([point.costs], maxlen=32)
    is_open = [True] * x.shape[0]
    pairs: _Pairs | None = None
    tol, floors = max(monitor.tol, 100 * eps**2), geometry.floors
    age, is_stale, is_stuck = 0, True, False
    while monitor.allows_step(limit) and any(is_open):
        if is_stale or age >= geometry.lifetime:
            if geometry.refresh(point.x, is_open) and not geometry.patience:
                pairs = None
            age, is_stale = 0, False
        solve = geometry.solve
        step = -(pairs.times(point.gradient, solve) if pairs else solve(point.gradient))
        slopes = xp.floats(xp.vecdot(point.gradient, step))

        # A quadratic model puts the gap to the optimum at half the slope.
        earlier = recent[max(-1 - geometry.patience, -len(recent))]
        is_near = [
            is_open[i]
            and monitor.tol > 0
            and max(-slopes[i] / 2, earlier[i] - cost) <= max(tol * abs(cost), floors[i])
            for i, cost in enumerate(point.costs)
        ]
        is_fresh = age == 0 or geometry.lifetime == math.inf
        if is_near == is_open and not is_fresh:
            is_stale = True
            continue
        is_last = [False] * len(is_near)
        if is_fresh and any(is_near) and len(recent) > geometry.patience:
            is_last = geometry.confirms(point.x, step, point.costs, is_near)

        searches = []
        for i, (cost, slope) in enumerate(zip(point.costs, slopes, strict=True)):
            # Newton steps fall short on exponential tails, so search further after a refresh, and
            # much further where a small gain was not believed.
            is_tail = is_fresh and is_near[i] and not is_last[i] and not geometry.patience
            flatness, noise = (
                1e-3 if is_tail else 0.25 if age == 0 else 0.9,
                100 * eps * abs(cost) + floors[i],
            )
            searches.append(
                LineSearch(cost, slope if is_open[i] else 0, flatness, noise, geometry.is_convex)
            )
        reached = _search(xp, fun, point, step, searches, is_last)

        for i, search in enumerate(searches):
            if is_last[i]:
                is_open[i] = False
            elif is_open[i] and not search.length:
                if pairs is None and is_fresh:  # The arithmetic has no more to give.
                    is_open[i] = False
                    is_stuck |= not -slopes[i] <= eps**0.5 * abs(point.costs[i]) + floors[i]
                else:
                    is_stale = True
        if is_stale:
            pairs = None
        elif any(is_open) and (geometry.patience or age + 1 < geometry.lifetime):
            pairs = pairs or _Pairs(xp, x)
            pairs.add(reached.x - point.x, reached.gradient - point.gradient, solve)
        point, age = reached, age + 1
        recent.append(point.costs)
        monitor.record(sum(point.costs), lambda x=point.x: describe(x))  # type: ignore[misc]

    monitor.converged = not any(is_open) and not is_stuck
    if is_stuck:
        monitor.complaint = (
            "The line search found no lower cost, although the gradient promised one: check that "
            "the gradient is right, or compute in float64."
        )
    while not monitor.tol and monitor.allows_step(limit):  # Steps of length 0 are all that is left.
        monitor.record(sum(point.costs), lambda: describe(point.x))
    return point.x


def _search(
    xp: Namespace,
    fun: Callable[[Array], tuple[Array, Array]],
    start: _Point,
    step: Array,
    searches: list[LineSearch],
    is_last: list[bool],
) -> _Point:
    """Run all problems' line searches side by side, and return the point where they end."""
    point, lengths = start, [0.0] * len(searches)
    while (wanted := [search.length for search in searches]) != lengths:
        lengths = wanted
        if all(length == 1 for length in lengths):
            x = start.x + step
        else:
            stretch = xp.asarray(lengths, dtype=step.dtype)[:, None]
            x = xp.where(stretch > 0, start.x + stretch * step, start.x)
        costs, gradient = fun(x)
        values = xp.floats(xp.concat([costs, xp.vecdot(gradient, step)]))
        point = _Point(x, values[: len(searches)], gradient)
        for i, search in enumerate(searches):
            search.tell(values[i], values[len(searches) + i])
            if is_last[i] and not search.is_over:  # A finishing touch is not worth a search.
                search.give_up()
    return point
