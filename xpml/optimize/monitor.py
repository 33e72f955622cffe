"""What every iterative solver reports to: the step budget, the history, the bar, the callback."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from xpml.data import settings
from xpml.exceptions import ConvergenceWarning, warn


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
    """Counts a solver's steps. Use it as a context, which closes the bar and warns at the end."""

    def __init__(
        self,
        max_iter: int,
        tol: float,
        verbose: bool = False,
        callback: Callable[[Progress], object] | None = None,
    ) -> None:
        if not (callback is None or callable(callback)):
            raise TypeError(f"callback must be a function or None, not {callback!r}.")
        self.max_iter = settings.integer("max_iter", max_iter)
        self.tol = settings.number("tol", tol)
        self.history: list[float] = []
        #: Whether the solver forecasts no gain beyond `tol`. That is a proposal; see `conclude`.
        self.is_settled = False
        self.converged = False
        self.interrupted = False
        self.is_hopeless = False
        self._is_refuted = False
        #: Why the solver gave up, and what to do about it.
        self.complaint: str | None = None
        #: A test of x that ends the fit as a success, and whether it has.
        self.is_over: Callable[[Any], bool] | None = None
        self.is_validated = False
        self.advice = "raise max_iter or tol"
        #: The user's cost for each unit of the solver's.
        self.unit = 1.0
        self._callback = callback
        self._verbose = verbose
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._verbose:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self.max_iter, unit="step")
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            if self.converged:
                self._bar.total = self.n_iter
            self._bar.close()
        is_owed = self.tol or self._is_refuted
        if error is None and is_owed and not (self.converged or self.interrupted):
            complaint = self.complaint or (
                f"Stopped after max_iter={self.max_iter} steps, short of tol={self.tol:g}: "
                f"{self.advice}."
            )
            warn(complaint, ConvergenceWarning)

    def conclude(self, objection: str | None = None) -> None:
        """Record the verdict of the check on the result, without which nothing has converged."""
        self.converged = (self.is_settled or self.is_validated) and objection is None
        self.complaint, self._is_refuted = objection or self.complaint, objection is not None

    def give_up(self, complaint: str) -> None:
        """Note that no route could do better."""
        self.is_settled, self.is_hopeless, self.complaint = False, True, complaint

    @property
    def n_iter(self) -> int:
        return len(self.history)

    def allows_step(self, limit: float = math.inf) -> bool:
        """Whether to go on, within `max_iter` and an optional `limit` of the solver's own."""
        return not self.interrupted and self.n_iter < min(self.max_iter, limit)

    def record(self, cost: float, x: Any, describe: Callable[[Any], Any]) -> None:
        """Note a step that ended at x. A callback may ask for `describe(x)`."""
        cost *= self.unit
        self.history.append(cost)
        if self._bar is not None:
            self._bar.set_postfix(cost=f"{cost:.6g}", refresh=False)
            self._bar.update()
        if self.is_over is not None and self.is_over(x):
            self.interrupted = self.is_validated = True
        if self._callback and self._callback(Progress(self.n_iter, cost, partial(describe, x))):
            self.interrupted = True
