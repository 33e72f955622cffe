"""How a line-search method chooses its next direction from its last steps."""

import math
from collections.abc import Callable
from typing import Protocol

from xpml.backend import Array, Namespace

_PAIRS = 10  # The usual choice, and SciPy's default.


class Direction(Protocol):
    """Works on several problems at once, a row each. `solve` applies the preconditioner."""

    def add(self, s: Array, y: Array, solve: Callable[[Array], Array]) -> None:
        """Note a step s, and the change y of the gradient over it."""

    def times(self, gradient: Array, solve: Callable[[Array], Array]) -> Array:
        """The next step, negated."""


class BarzilaiBorwein:
    """Gradient descent: the learning rate of Barzilai and Borwein (1988), and any momentum."""

    def __init__(self, xp: Namespace, like: Array, momentum: float) -> None:
        self.xp, self.momentum = xp, momentum
        self.step, self.rate = xp.zeros_like(like), xp.ones_like(like[:, :1])

    def add(self, s: Array, y: Array, solve: Callable[[Array], Array]) -> None:
        xp = self.xp
        sy = xp.vecdot(s, y)[:, None]
        self.step = s
        self.rate = xp.where(sy > 0, sy / xp.vecdot(y, solve(y))[:, None], self.rate)

    def times(self, gradient: Array, solve: Callable[[Array], Array]) -> Array:
        xp, plain = self.xp, self.rate * solve(gradient)
        if not self.momentum:
            return plain
        is_downhill = xp.vecdot(gradient, self.step)[:, None] < 0
        return xp.where(is_downhill, plain - self.momentum * self.step, plain)


class CurvaturePairs:
    """L-BFGS: the latest steps and gradient changes, in the compact form of Byrd et al. (1994).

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

    def repeated(self, factors: Array) -> "CurvaturePairs":
        """For a copy of all the problems with its cost times each factor. `solve` must follow."""
        xp, copy = self.xp, CurvaturePairs(self.xp, self.s[:0, 0, :])

        def tiled(values: Array, by: Array) -> Array:
            return xp.reshape(by[:, None, None, None] * values, (-1, *values.shape[1:]))

        ones, copy.count = xp.ones_like(factors), self.count
        copy.s, copy.y = tiled(self.s, ones), tiled(self.y, factors)
        copy.sy, copy.inverse = tiled(self.sy, factors), tiled(self.inverse, 1 / factors)
        copy.scale = tiled(self.scale[..., None], ones)[..., 0]
        return copy

    def times(self, gradient: Array, solve: Callable[[Array], Array]) -> Array:
        xp = self.xp
        alpha = xp.matmul(self.inverse, xp.matmul(self.s, gradient[:, :, None]))
        base = self.scale * solve(gradient - xp.matmul(alpha.mT, self.y)[:, 0, :])
        beta = xp.matmul((self.sy * alpha - xp.matmul(self.y, base[:, :, None])).mT, self.inverse)
        return base + xp.matmul(beta, self.s)[:, 0, :]
