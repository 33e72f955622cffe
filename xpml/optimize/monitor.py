"""What every iterative solver reports to: the step budget, the history, the bar, the callback."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

from xpml.data import settings
from xpml.exceptions import ConvergenceWarning, warn
from xpml.optimize.result import Stop

_OUT_OF_STEPS = "Stopped after max_iter={0.max_iter} steps, short of tol={0.tol:g}: "
_WARNINGS = {
    Stop.OUT_OF_STEPS: _OUT_OF_STEPS + "raise max_iter or tol.",
    Stop.NOISY: _OUT_OF_STEPS
    + "use learning_rate='auto', whose steps shrink to settle, or raise max_iter or tol.",
    Stop.STALLED: "The fit stalled short of tol={0.tol:g}: look for wild values, or raise l2.",
    Stop.STUCK: "The line search found no lower cost, although the gradient promised one: compute "
    "in float64, or if the gradient is your own, test it with check_gradient.",
}


@dataclass(frozen=True)
class Progress:
    """What a callback receives after each step. If it returns `True`, the fit ends there."""

    n_iter: int
    cost: float
    _parameters: Callable[[], Any] = field(repr=False)

    @property
    def theta(self) -> Any:
        """The current parameters, in the layout of `xpml.objectives`."""
        return self._parameters()


class Monitor:
    """Counts a solver's steps. Use it as a context, which closes the bar and warns at the end.

    A `tol` of "auto" is `usual_tol`. With 0, no solver stops early.
    """

    def __init__(
        self,
        max_iter: int,
        tol: float | str,
        verbose: bool = False,
        callback: Callable[[Progress], object] | None = None,
        usual_tol: float = 0.0,
    ) -> None:
        self._max_iter, self._tol, self.usual_tol = max_iter, tol, usual_tol
        self.history: list[float] = []
        self.converged = False
        #: A test of x that ends the fit as a success.
        self.is_over: Callable[[Any], bool] | None = None
        #: The user's cost for each unit of the solver's.
        self.unit = 1.0
        self._callback, self._verbose = callback, verbose
        self._interruption: Stop | None = None
        self._warning: str | None = None
        self._bar: Any = None

    # A direct method never asks for these, and so ignores the settings.
    @cached_property
    def max_iter(self) -> int:
        if not (self._callback is None or callable(self._callback)):
            raise TypeError(f"callback must be a function or None, not {self._callback!r}.")
        return settings.integer("max_iter", self._max_iter)

    @cached_property
    def tol(self) -> float:
        tol = settings.unless_auto(settings.number, "tol", self._tol)
        return self.usual_tol if tol is None else tol

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            if self.converged:
                self._bar.total = self.n_iter
            self._bar.close()
        if error is None and self._warning and not self._interruption:
            warn(self._warning, ConvergenceWarning)

    def conclude(self, stop: Stop, objection: str | None = None) -> None:
        """Take the verdict of the check on the result. Nothing else sets `converged`."""
        self.converged, self._warning = stop.claims_success and objection is None, objection
        if stop in _WARNINGS and self.tol and not objection:
            self._warning = _WARNINGS[stop].format(self)

    @contextmanager
    def tightened(self, tol: float) -> Iterator[None]:
        """A context in which the tolerance is at most this."""
        asked, self.tol = self.tol, min(self.tol, tol)
        yield
        self.tol = asked

    @property
    def n_iter(self) -> int:
        return len(self.history)

    def allows_step(self, limit: float = math.inf) -> bool:
        """Whether to go on, within `max_iter` and an optional `limit` of the solver's own."""
        return not self._interruption and self.n_iter < min(self.max_iter, limit)

    def stop(self, is_settled: bool = False) -> Stop:
        """Why a solver has left its loop, given its own forecast."""
        spent = Stop.STALLED if self.n_iter < self.max_iter else Stop.OUT_OF_STEPS
        return Stop.SETTLED if is_settled else self._interruption or spent

    def record(self, cost: float, x: Any, describe: Callable[[Any], Any]) -> None:
        """Note a step that ended at x. A callback may ask for `describe(x)`."""
        self.history.append(cost := cost * self.unit)
        if self._verbose:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self.max_iter, unit="step") if self._bar is None else self._bar
            self._bar.set_postfix(cost=f"{cost:.6g}", refresh=False)
            self._bar.update()
        if self.is_over is not None and self.is_over(x):
            self._interruption = Stop.VALIDATED
        if self._callback and self._callback(Progress(self.n_iter, cost, partial(describe, x))):
            self._interruption = self._interruption or Stop.CALLBACK

    def run_out(self, cost: float, x: Any, describe: Callable[[Any], Any]) -> None:
        """With `tol=0` every step is counted, even when only steps of length 0 are left."""
        while not self.tol and self.allows_step():
            self.record(cost, x, describe)
