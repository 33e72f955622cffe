"""Minimising, and checking the gradient of, a function that the user wrote."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xpml.backend import Array, Namespace, is_array, move, namespace_of
from xpml.data import settings
from xpml.data.arrays import as_numbers, require_finite, working_dtype
from xpml.optimize.descent import Descent
from xpml.optimize.geometry import Geometry
from xpml.optimize.lbfgs import LBFGS
from xpml.optimize.monitor import Monitor, Progress
from xpml.optimize.stopping import allowed_gap

CostFunction = Callable[[Any], tuple[Any, Any]]


@dataclass(frozen=True)
class Minimum:
    """Where `minimize` ended. `x` has the form of `theta`; `history` has each step's cost."""

    x: Any
    cost: float
    n_iter: int
    converged: bool
    history: list[float]


class _Flattened:
    """A function of an array, or of a list of arrays, as a function of one vector."""

    def __init__(self, fun: CostFunction, theta: Any, dtype: str | None = None) -> None:
        self.fun = fun
        self.is_list = isinstance(theta, list | tuple) and any(map(is_array, theta))
        parts = self._parts(theta, "theta")
        self.shapes = [tuple(part.shape) for part in parts]
        self.xp = namespace_of(parts[0])
        self.dtype = working_dtype(self.xp, dtype, *parts)
        with self.xp.active():
            self.start = self._joined(parts)
            require_finite(self.start, "theta")
        if not self.start.shape[0]:
            raise ValueError("theta is empty: give at least one parameter.")

    def _parts(self, value: Any, name: str) -> list[Array]:
        return [as_numbers(part, name) for part in (value if self.is_list else [value])]

    def _joined(self, parts: list[Array]) -> Array:
        xp = self.xp
        return xp.concat([xp.reshape(xp.cast(move(part, xp), xp.double), (-1,)) for part in parts])

    def shaped(self, vector: Array) -> Any:
        """A copy of `vector` in the form of `theta`."""
        xp, parts, start = self.xp, [], 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            parts.append(xp.reshape(xp.astype(vector[start:stop], self.dtype), shape))
            start = stop
        return parts if self.is_list else parts[0]

    def __call__(self, vector: Array) -> tuple[float, Array]:
        returned = self.fun(self.shaped(vector))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError("fun must return a pair: the cost and its gradient.")
        parts = self._parts(returned[1], "The gradient")
        if (shapes := [tuple(part.shape) for part in parts]) != self.shapes:
            raise ValueError(f"The gradient has shapes {shapes}, but theta has {self.shapes}.")
        return float(returned[0]), self._joined(parts)


class _SecondOpinion(Geometry):
    """Before a minimum is believed, the search goes on with each parameter in units of its own.

    With parameters of very different sizes, plain L-BFGS stalls along the small gradients. A
    parameter's largest gradient so far shows its units.
    """

    def __init__(self, xp: Namespace, tol: float) -> None:
        super().__init__([0.0])
        self._xp, self._tol = xp, tol
        self._largest: Array = None
        self._scale: Array = None
        self._doubted_cost = math.inf

    def watching(self, fun: CostFunction) -> CostFunction:
        """`fun`, noting the gradients at points that are no worse than the first."""
        xp, first = self._xp, math.inf

        def watched(x: Array) -> tuple[Array, Array]:
            nonlocal first
            costs, gradient = fun(x)
            if self._largest is None:
                first, self._largest = float(costs[0]), xp.abs(gradient)
                self._scale = 1 / xp.maximum(xp.max(self._largest), 1e-300)
            elif float(costs[0]) <= first:
                self._largest = xp.maximum(self._largest, xp.abs(gradient))
            return costs, gradient

        return watched

    def solve(self, gradient: Array) -> Array:
        return self._scale * gradient

    def confirms(self, x: Array, step: Array, costs: list[float], ask: list[bool]) -> list[bool]:
        if self._doubted_cost - costs[0] <= allowed_gap(10 * self._tol, costs[0], self.floors[0]):
            return ask
        self._doubted_cost = costs[0]
        inverse = self._xp.where(self._largest > 1e-150, 1 / self._largest, 0.0)
        self._scale, self.has_changed = abs(costs[0]) * inverse**2, True
        return [False]


def minimize(
    fun: CostFunction,
    theta: Any,
    solver: str = "lbfgs",
    *,
    learning_rate: float | str = "auto",
    momentum: float | str = "auto",
    max_iter: int = 1000,
    tol: float = 1e-10,
    verbose: bool = False,
    callback: Callable[[Progress], object] | None = None,
) -> Minimum:
    """Minimise `fun(theta) -> (cost, gradient)`, starting from `theta`.

    `theta` is an array of any backend, or a list of arrays; the gradient has the same form. The
    search ends when the estimated relative gap in cost is below `tol`; 0 runs all `max_iter` steps.
    `solver` is "lbfgs", or "gd" for gradient descent, whose `learning_rate` is a number or is found
    by line search.

    >>> import numpy as np, xpml
    >>> X, y = [[0], [1], [2]], [1, 3, 5]
    >>> found = xpml.minimize(lambda theta: xpml.objectives.linear(theta, X, y), np.zeros(2))
    >>> found.x.round(6).tolist(), found.converged
    ([1.0, 2.0], True)
    """
    if solver in ("sgd", "adam"):
        raise ValueError(f"solver={solver!r} needs rows to draw from: use an estimator, or 'gd'.")
    settings.choice("solver", solver, "lbfgs", "gd")
    descent = Descent.checked(solver, learning_rate, momentum)
    flat, tol = _Flattened(fun, theta), settings.number("tol", tol)
    xp, eps = flat.xp, flat.xp.eps(flat.dtype)

    def as_one_problem(x: Array) -> tuple[Array, Array]:
        cost, gradient = flat(x[0, :])
        return xp.asarray([cost], dtype=xp.double), gradient[None, :]

    with xp.active(), Monitor(max_iter, tol, verbose, callback) as monitor:
        geometry = _SecondOpinion(xp, monitor.tol)
        x = flat.start[None, :]
        search = LBFGS(xp, geometry.watching(as_one_problem), x, geometry, eps, descent)
        if not (math.isfinite(search.costs[0]) and xp.all_finite(search.gradient)):
            raise ValueError("fun is not finite at theta: start where it is.")
        geometry.floors = [(8 * eps) ** 2 * min(abs(search.costs[0]), 1)]

        def describe(x: Array) -> Any:
            return flat.shaped(x[0, :])

        end = search.run(monitor, describe)
        monitor.conclude(end.stop)  # The solver took no shortcut: it saw the user's own function.
        history = monitor.history
        return Minimum(describe(end.x), history[-1], monitor.n_iter, monitor.converged, history)


def check_gradient(fun: CostFunction, theta: Any, step: float = 1e-4) -> float:
    """‖numeric − analytic‖ / ‖numeric + analytic‖ for the gradient of `fun` at `theta`.

    The numeric gradient comes from central differences, at two calls for each parameter. `fun`
    gets float64 parameters, and a right gradient typically scores below 1e-8.

    >>> import numpy as np, xpml
    >>> xpml.check_gradient(lambda x: (np.sum(x**2), 2 * x), np.ones(3)) < 1e-9
    True
    """
    step = settings.number("step", step, ends="()")
    flat = _Flattened(fun, theta, "float64")
    xp = flat.xp
    with xp.active():
        analytic = flat(flat.start)[1]
        places = xp.arange(analytic.shape[0])
        differences = []
        for i in range(analytic.shape[0]):
            nudge = step * xp.astype(places == i, xp.double)
            differences.append(flat(flat.start + nudge)[0] - flat(flat.start - nudge)[0])
        numeric = xp.asarray(differences, dtype=xp.double) / (2 * step)
        apart = float(xp.linalg.vector_norm(numeric - analytic))
        together = float(xp.linalg.vector_norm(numeric + analytic))
    return apart / together if together else (math.inf if apart else 0.0)
