"""The check of principal axes: each must be an eigenvector on its own scale, not the largest's."""

from typing import NamedTuple

from xpml.backend import Array, namespace_of
from xpml.linalg.moments import Cutoff, Moments

# An eigenvalue at least this many roundings of the largest is right to four digits.
_SAFE_ROUNDINGS = 3e4


class Standard(NamedTuple):
    """How small residuals must be: beside their eigenvalue, and beside the columns' noise."""

    tol: float
    cutoff: Cutoff
    slack: float
    #: In units of the smallest column's. More could hide whole axes of the small columns.
    most_noise: float


#: A direct method should match a proven one, as a better one is to be had.
DIRECT = Standard(1e-9, Cutoff.EXACT, 10, 1e5)
ITERATIVE = Standard(1e-6, Cutoff.EXACT, 10, 1e5)
#: After the last route, errors need only stay near the rounding of the stored values.
LAST_RESORT = Standard(1e-6, Cutoff.ROUNDED, 100, 1e100)
_SINGLE_TOL = 1e-3  # If the products were in float32.


def is_proven(squares: Array, eps: float) -> bool:
    """Whether the falling eigenvalues of a scatter of this precision are too even to be wrong."""
    falling = namespace_of(squares).floats(squares)
    return falling[-1] > _SAFE_ROUNDINGS * max(eps, 1e-11) * falling[0]


def are_eigenpairs(
    vectors: Array, squares: Array, images: Array, columns: Moments, standard: Standard
) -> bool:
    """Whether `images`, the scatter times each row of `vectors`, is that row times its square.

    A column larger than the axis magnifies any error in proportion, so its entry of the residual is
    measured on its own scale. Columns that cancel along an axis leave their noise in it.
    """
    xp = namespace_of(vectors)
    tol = standard.tol if columns.eps == xp.eps(xp.double) else _SINGLE_TOL
    norms, sizes = xp.sqrt(columns.squares), xp.sqrt(squares)[:, None]
    by_column = standard.slack * columns.noise(norms, standard.cutoff)
    noise = xp.matmul(xp.abs(vectors), by_column[:, None])
    least = xp.min(xp.where(norms > 0, by_column, xp.max(by_column)))
    noise = xp.minimum(noise, standard.most_noise * least) + least
    allowed = (tol * sizes + noise) * xp.maximum(norms, sizes)
    return bool(xp.all(xp.abs(images - vectors * squares[:, None]) <= allowed))
