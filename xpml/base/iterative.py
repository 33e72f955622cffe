"""What estimators share that are fitted step by step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from xpml.backend.random import check_seed
from xpml.solvers.monitor import Monitor, Progress


class Iterative:
    """Turns the common solver parameters into a monitor, and its record into fitted attributes."""

    max_iter: int
    tol: float
    verbose: bool
    callback: Callable[[Progress], object] | None
    warm_start: bool
    random_state: Any

    n_iter_: int
    converged_: bool
    loss_curve_: list[float]

    @contextmanager
    def _monitored(self) -> Iterator[Monitor]:
        check_seed(self.random_state)
        with Monitor(self.max_iter, self.tol, self.verbose, self.callback) as monitor:
            yield monitor
        self.n_iter_, self.converged_ = monitor.n_iter, monitor.converged
        self.loss_curve_ = monitor.history
