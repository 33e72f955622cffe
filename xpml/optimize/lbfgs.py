"""L-BFGS (Liu and Nocedal, 1989) on several independent problems at once, one in each row of x.

The problems share each evaluation, so one-vs-all needs one matrix product for all its classes.
Each has its own curvature pairs and line search, and stops on its own.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

from xpml.backend import Array, Namespace
from xpml.exceptions import DivergenceError
from xpml.optimize.descent import Costs, Descent, at_given_rate, gradient_steps
from xpml.optimize.directions import Direction
from xpml.optimize.geometry import Geometry
from xpml.optimize.line_search import LineSearch
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result, Stop
from xpml.optimize.stopping import PROOF_SLACK, allowed_gap


class LBFGS:
    """Minimises each cost of `fun(x) -> (costs, gradient)` over its row of x.

    `eps` is the precision that `fun` computes in. `costs` and `gradient` are those at `x`. If
    `descent` is "gd", this is gradient descent, at its given rate or else by line search.
    """

    def __init__(
        self, xp: Namespace, fun: Costs, x: Array, geometry: Geometry, eps: float, descent: Descent
    ) -> None:
        self.xp, self._fun, self._geometry, self._eps = xp, fun, geometry, eps
        costs, self.gradient = fun(x)
        self.x, self.costs = x, xp.floats(costs)
        self._first_costs = self.costs
        self._recent = deque([self.costs], maxlen=32)
        self._is_open = [True] * len(self.costs)
        self._descent = descent
        self._direction: Direction | None = None
        self._age: float = math.inf  # The steps since the geometry was refreshed.
        self._promised = [math.inf] * len(self.costs)  # The least gain that a failed step forecast.
        self._is_stuck = False

    def run(
        self, monitor: Monitor, describe: Callable[[Array], Any], reference: float = -math.inf
    ) -> Result:
        """Step until done. A callback sees `describe(x)`. See `at_given_rate` for `reference`."""
        if (descent := self._descent).rate:
            steps = gradient_steps(self._fun, self.x, self.gradient, descent)
            reference = max(reference, sum(self.costs))
            return at_given_rate(
                self.xp, steps, self._geometry, descent, monitor, describe, reference
            )
        while any(self._is_open) and monitor.allows_step(self._geometry.limit):
            self._step(monitor.tol and max(monitor.tol, 100 * self._eps**2))
            monitor.record(sum(self.costs), self.x, describe)
        if not any(self._is_open) and monitor.allows_step(self._geometry.limit):
            monitor.run_out(sum(self.costs), self.x, describe)
        stop = monitor.stop(not (any(self._is_open) or self._is_stuck))
        stop = Stop.STUCK if self._is_stuck and not stop.claims_success else stop
        return Result(self.x, stop, self._descent.name)

    def _step(self, tol: float) -> None:
        geometry = self._geometry
        if self._age >= geometry.refresh_every:
            self._refresh()
        step, slopes, is_near = self._propose(tol)
        if is_near == self._is_open and not self._is_fresh:
            self._refresh()
            step, slopes, is_near = self._propose(tol)
        is_near = [near and self._is_fresh for near in is_near]
        is_last = geometry.confirms(self.x, step, self.costs, is_near) if any(is_near) else is_near

        is_doubted = [near and not last for near, last in zip(is_near, is_last, strict=True)]
        searches = [self._line_search(i, slope, is_doubted[i]) for i, slope in enumerate(slopes)]
        x, gradient = self.x, self.gradient
        self._follow(step, searches, is_last)
        self._recent.append(self.costs)
        if tol and geometry.sees_rounding and len(self._recent) == self._recent.maxlen:
            gains = zip(is_last, self._recent[0], self.costs, strict=True)
            is_last = [last or earlier - cost <= tol * cost for last, earlier, cost in gains]
        self._is_open = [was and not last for was, last in zip(self._is_open, is_last, strict=True)]
        if self._must_restart(searches, slopes):
            self._direction, self._age = None, math.inf
            return
        if geometry.has_changed:
            geometry.has_changed, self._direction, self._age = False, None, 0
            self._recent = deque([self.costs], maxlen=32)
            return
        self._age += 1
        if any(self._is_open) and (geometry.look_back or self._age < geometry.refresh_every):
            self._direction = self._direction or self._descent.direction(self.xp, x)
            self._direction.add(self.x - x, self.gradient - gradient, geometry.solve)

    @property
    def _is_fresh(self) -> bool:
        return self._age == 0 or self._geometry.refresh_every == math.inf

    def _refresh(self) -> None:
        if self._geometry.refresh(self.x, self._is_open) and not self._geometry.look_back:
            self._direction = None  # It could only spoil a good Hessian.
        self._age = 0

    def _propose(self, tol: float) -> tuple[Array, list[float], list[bool]]:
        """The step, its slopes, and which problems are within `tol` by its forecast."""
        solve, look_back = self._geometry.solve, self._geometry.look_back
        rule, gradient = self._direction, self.gradient
        step = -(rule.times(gradient, solve) if rule else solve(gradient))
        slopes = self.xp.floats(self.xp.vecdot(self.gradient, step))
        is_near, floors = [False] * len(slopes), self._geometry.floors
        if tol and len(self._recent) > look_back:
            for i, earlier in enumerate(self._recent[-1 - look_back]):
                # A parabola gains half of its first slope.
                gap = max(-slopes[i] / 2, earlier - self.costs[i])
                is_near[i] = self._is_open[i] and gap <= allowed_gap(tol, self.costs[i], floors[i])
        if any(is_near):
            # Columns that are huge and nearly the same make a plateau, which looks like the end.
            for i, bound in enumerate(self._geometry.proven_gaps(self.gradient, self.costs)):
                is_near[i] &= bound <= PROOF_SLACK * allowed_gap(tol, self.costs[i], floors[i])
        if tol and self._geometry.is_convex:  # Those costs are never negative.
            for i, cost in enumerate(self.costs):
                is_near[i] |= self._is_open[i] and cost <= floors[i]
        return step, slopes, is_near

    def _line_search(self, i: int, slope: float, is_doubted: bool) -> LineSearch:
        # Newton steps fall short on exponential tails, so search further after a refresh, and much
        # further where a small gain was not believed.
        geometry, cost = self._geometry, self.costs[i]
        flatness = 1e-3 if is_doubted and not geometry.look_back else 0.9 if self._age else 0.25
        noise = 100 * self._eps * abs(cost) + geometry.floors[i]
        return LineSearch(cost, slope * self._is_open[i], flatness, noise, geometry.is_convex)

    def _follow(self, step: Array, searches: list[LineSearch], is_last: list[bool]) -> None:
        """Run all problems' line searches side by side, and move to where they end."""
        xp, start, count = self.xp, self.x, len(searches)
        lengths = [0.0] * count
        while (wanted := [search.length for search in searches]) != lengths:
            lengths = wanted
            if lengths == [1.0] * count:
                self.x = start + step
            else:
                stretch = xp.asarray(lengths, dtype=step.dtype)[:, None]
                self.x = xp.where(stretch > 0, start + stretch * step, start)
            costs, self.gradient = self._fun(self.x)
            values = xp.floats(xp.concat([costs, xp.vecdot(self.gradient, step)]))
            self.costs = values[:count]
            for i, search in enumerate(searches):
                search.tell(values[i], values[count + i])
                if is_last[i] and not search.is_over:  # A finishing touch is not worth a search.
                    search.give_up()

    def _must_restart(self, searches: list[LineSearch], slopes: list[float]) -> bool:
        """After a failed search, try again afresh; if that fails too, the problem ends."""
        must_restart = False
        for i, search in enumerate(searches):
            if search.is_endless:
                raise DivergenceError("The cost falls without end: it has no minimum to find.")
            if search.length or not self._is_open[i]:
                self._promised[i] = math.inf
                continue
            self._promised[i] = min(self._promised[i], abs(slopes[i]))
            if self._direction or not self._is_fresh:
                must_restart = True
                continue
            if (
                not self._geometry.is_convex
                and not self._geometry.confirms(self.x, self.x, self.costs, [True])[0]
            ):
                continue
            self._is_open[i] = False
            first = min(abs(self._first_costs[i]), 1)
            noise = self._eps**0.5 * abs(self.costs[i]) + self._eps * first
            self._is_stuck |= not self._promised[i] <= noise
        return must_restart
