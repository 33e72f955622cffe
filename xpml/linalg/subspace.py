"""A few leading eigenpairs of a scatter matrix, for less than a whole decomposition costs.

This is subspace iteration with Chebyshev filters (Rutishauser, 1970; Zhou and Saad, 2007).
"""

import math

from xpml import speed
from xpml.backend import Array, Namespace, move, namespace_of
from xpml.backend.random import generator
from xpml.linalg.eigen_check import is_proven

# In products with the scatter: a Rayleigh-Ritz step, and half of `eigh` for each n / width.
_RITZ_PRICE, _BUDGET = 4, 5
_MOST_GROWTH = math.log(1e14)  # Of the strongest direction over the last wanted one, in a filter.
_ROUNDING = 2e-14  # Of the largest eigenvalue.


def filtered_eigenpairs(scatter: Array, count: int, eps: float) -> tuple[Array, Array] | None:
    """`count` eigenvectors in rows and their falling eigenvalues, to the scatter's precision `eps`.

    The result is `None` where `eigh` is quicker, or would keep more digits of the weakest.
    """
    xp, n, width = namespace_of(scatter), scatter.shape[0], 2 * count + 8
    least = speed.SUBSPACE_FEATURES * xp.work_per_call**0.5
    if n < max(least, speed.SUBSPACE_FEATURES_PER_VECTOR * width, width):
        return None
    if not 0 < (size := float(xp.max(xp.linalg.diagonal(scatter)))) < math.inf:
        return None
    block, budget = move(generator(0).uniform(-1, 1, (n, width)), xp), max(_BUDGET * n / width, 40)
    block = xp.matmul(scatter, xp.matmul(scatter, block) / size) / size
    while True:
        basis = xp.linalg.qr(block)[0]
        images = xp.matmul(scatter, basis) / size
        values, mix = xp.linalg.eigh(xp.matmul(basis.T, images))
        values, mix = xp.flip(values), xp.contiguous(xp.flip(mix, axis=1))
        if not is_proven(values[:count], xp.eps(xp.double)):
            return None
        vectors, images = xp.matmul(basis, mix), xp.matmul(images, mix)
        residuals = xp.linalg.vector_norm((images - vectors * values)[:, :count], axis=0)
        residual, first, last, cut = xp.scalars(
            xp.max(residuals), values[0], values[count - 1], values[-1]
        )
        if residual <= (goal := max(eps * last, _ROUNDING * first)):
            return vectors[:, :count].T, values[:count] * size
        cut = max(cut, 1e-6 * last)
        # Each degree multiplies a direction by e to these powers, beside those below the cut.
        fastest, slowest = (math.acosh(2 * value / cut - 1) + 1e-9 for value in (first, last))
        needed = math.log(3 * residual / goal) / slowest
        if needed + _RITZ_PRICE > budget:
            return None
        degree = max(min(math.ceil(needed), int(_MOST_GROWTH / (fastest - slowest + 1e-9))), 1)
        block = _filtered(xp, scatter, cut * size, vectors, images / cut, degree)
        budget -= degree + _RITZ_PRICE


def _filtered(
    xp: Namespace, scatter: Array, cut: float, block: Array, images: Array, degree: int
) -> Array:
    """T(2 scatter / cut − I) block, for Chebyshev's T. `images` is scatter @ block / cut."""
    earlier, block = block, 2 * images - block
    for _ in range(degree - 1):
        earlier, block = block, xp.matmul(scatter, block) / (cut / 4) - 2 * block - earlier
    return block
