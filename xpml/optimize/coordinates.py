"""A linear change of a linear model's parameters, in which descent is easier."""

from collections.abc import Callable
from typing import NamedTuple

from xpml.backend import Array, Namespace


class Coordinates(NamedTuple):
    """For θ = Ta, `pull` is Tᵀ on a gradient and `push` is T on a move.

    Both act on arrays of shape (outputs, 1 + features).
    """

    pull: Callable[[Array], Array]
    push: Callable[[Array], Array]


def centred_and_scaled(
    xp: Namespace, mean: Array, unscale: Array, level: Array | float
) -> Coordinates:
    """The coefficients of the columns (x − mean) · unscale, and of a constant column `level`."""

    def pull(gradient: Array) -> Array:
        first = gradient[:, :1]
        return xp.concat([level * first, unscale * (gradient[:, 1:] - mean * first)], axis=1)

    def push(move: Array) -> Array:
        slopes = unscale * move[:, 1:]
        first = level * move[:, :1] - xp.sum(mean * slopes, axis=1, keepdims=True)
        return xp.concat([first, slopes], axis=1)

    return Coordinates(pull, push)
