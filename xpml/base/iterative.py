"""What estimators share that are fitted step by step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from xpml.backend.random import check_seed
from xpml.data import settings
from xpml.files.fields import Field, Fields
from xpml.optimize.descent import Descent
from xpml.optimize.monitor import Monitor, Progress


class Monitored:
    """Turns the common solver parameters into a monitor, and its record into fitted attributes."""

    max_iter: int
    tol: float | str
    verbose: bool
    callback: Callable[[Progress], object] | None
    warm_start: bool
    random_state: Any

    n_iter_: int
    converged_: bool
    loss_curve_: list[float]

    @staticmethod
    def _declare_progress(fitted: Fields) -> None:
        fitted["n_iter", "n_iter_"].whole()
        fitted["converged", "converged_"].flag()
        fitted["loss_curve", "loss_curve_"].each(Field.number)

    def _is_warm(self) -> bool:
        return settings.flag("warm_start", self.warm_start)

    @contextmanager
    def _monitored(self, usual_tol: float) -> Iterator[Monitor]:
        with Monitor(self.max_iter, self.tol, self.verbose, self.callback, usual_tol) as monitor:
            yield monitor
        self.n_iter_, self.converged_ = monitor.n_iter or 1, monitor.converged  # 1 if direct.
        self.loss_curve_ = monitor.history


class Iterative(Monitored):
    """A model that the descent methods can fit."""

    solver: str
    learning_rate: float | str
    batch_size: int | str
    momentum: float | str
    shuffle: bool

    def _descent(self, automatic: str) -> Descent:
        """The solver's settings, with `automatic` in place of "auto"."""
        solver = settings.choice("solver", self.solver, "auto", "lbfgs", "gd", "sgd", "adam")
        check_seed(self.random_state)
        given = self.learning_rate, self.momentum, self.batch_size, self.shuffle, self.random_state
        return Descent.checked(automatic if solver == "auto" else solver, *given, solver == "auto")

    def _online_descent(self) -> Descent:
        descent = self._descent("adam")
        if not descent.is_stochastic:
            raise ValueError(
                f"partial_fit needs solver='auto', 'adam' or 'sgd', not {self.solver!r}."
            )
        return descent

    def _record_epoch(self, cost: float) -> None:
        """Count one call of `partial_fit`."""
        self.loss_curve_ = [*getattr(self, "loss_curve_", []), cost]
        self.n_iter_, self.converged_ = len(self.loss_curve_), False
