"""A bracketing search for the weak Wolfe conditions (Nocedal and Wright, 2006, chapter 3)."""

import math
from typing import NamedTuple

_MAX_TRIALS = 50  # Enough to stretch or shrink a step by ten orders of magnitude.


class Trial(NamedTuple):
    """The cost and its slope at some length along the line."""

    length: float
    cost: float
    slope: float


class LineSearch:
    """Evaluate the cost at `length` and `tell` the result, until `is_over`.

    The search ends where the cost has fallen and the slope has shrunk to `flatness` of its first
    value. `noise` is the cost's rounding error, within which only slopes are believed. A length of
    0 at the end means that no lower point was found.
    """

    def __init__(
        self, cost: float, slope: float, flatness: float, noise: float, is_convex: bool
    ) -> None:
        self._start = self._short = Trial(0.0, cost, slope)
        self._long: Trial | None = None
        self._flatness, self._noise, self._is_convex = flatness, noise, is_convex
        self._trials = 0
        self.is_over = not slope < 0
        self.length = 0.0 if self.is_over else 1.0

    def tell(self, cost: float, slope: float) -> None:
        """Take in the cost and slope at `length`, and choose the next length."""
        if self.is_over:
            return
        trial = Trial(self.length, cost, slope)
        if not self._has_fallen(trial) or (slope > 0 and cost > self._short.cost + self._noise):
            self._long = trial
        elif slope < self._flatness * self._start.slope:
            self._short = trial
        else:
            self.is_over = True
            return
        self._trials += 1
        if self._trials == _MAX_TRIALS:
            self.give_up()
        elif self._long is None:
            self.length *= 2.5
        else:
            self.length = _between(self._short, self._long)

    @property
    def is_endless(self) -> bool:
        """Whether the cost fell as steeply at the longest length as at the start."""
        is_straight = self._short.slope <= self._start.slope and not self._is_convex
        return self._trials == _MAX_TRIALS and self._long is None and is_straight

    def give_up(self) -> None:
        """End at the furthest length that is known to be lower."""
        self.is_over, self.length = True, self._short.length

    def _has_fallen(self, trial: Trial) -> bool:
        start = self._start
        if not math.isfinite(trial.cost + trial.slope):
            return False
        if trial.cost < start.cost + 1e-4 * trial.length * start.slope:
            return True
        if self._is_convex and trial.slope <= 0 and trial.cost <= 2 * start.cost + self._noise:
            return True
        # The approximate Wolfe condition of Hager and Zhang (2005).
        return trial.cost <= start.cost + self._noise and abs(trial.slope) <= -0.8 * start.slope


def _between(short: Trial, long: Trial) -> float:
    """The minimum of the parabola through the bracket, kept away from its ends."""
    width = long.length - short.length
    rise = long.cost - short.cost - short.slope * width
    share = -short.slope * width / (2 * rise) if 0 < rise < math.inf else 0.1
    return short.length + width * min(max(share, 0.1), 0.6)
