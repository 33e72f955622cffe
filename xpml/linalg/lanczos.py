"""The leading eigenpairs of the scatter by block Lanczos, without ever forming the scatter.

Each step is one pass over X. Unlike a fixed number of power iterations, it goes on until the
residuals are small (Golub and Underwood, 1977; Musco and Musco, 2015).
"""

from typing import Any

from xpml.backend import Array, move
from xpml.data import Rows
from xpml.linalg.moments import Moments
from xpml.linalg.scatter_product import scatter_times

_MOST_BLOCKS = 12  # In the basis, before a restart; it bounds the memory.
_KEPT_BLOCKS = 3  # Through a restart.


def block_width(count: int) -> int:
    """A few spare directions make the wanted ones converge much sooner."""
    return count + max(4, count // 5)


def leading_eigenpairs(
    rows: Rows, columns: Moments, count: int, rng: Any, most_passes: float
) -> tuple[Array, Array, Array] | None:
    """`count` eigenvectors in rows, their falling eigenvalues, and the scatter times each.

    The result is `None` if that takes too long.
    """
    xp, n, width = rows.xp, rows.n_features, block_width(count)
    shift = columns.shift()
    shift = None if shift is None else xp.cast(xp.cast(shift, rows.dtype), xp.double)
    rows, mean = rows.but(shift=shift), columns.mean if shift is None else columns.mean - shift
    eps = xp.eps(rows.dtype)

    basis = images = xp.zeros((n, 0), dtype=xp.double)
    fresh, passes = move(rng.standard_normal((n, width)), xp), 0
    while passes < most_passes:
        for _ in range(2):  # Once is not enough when little of `fresh` is new.
            fresh = xp.linalg.qr(fresh - xp.matmul(basis, xp.matmul(basis.T, fresh)))[0]
        basis = xp.concat([basis, fresh], axis=1)
        images = xp.concat([images, scatter_times(rows, mean, fresh, 16 * width)[0]], axis=1)
        projected, passes = xp.matmul(basis.T, images), passes + 1
        values, mix = xp.linalg.eigh(projected + projected.T)
        values, mix = xp.flip(values) / 2, xp.flip(mix, axis=1)
        vectors = xp.matmul(basis, mix[:, :width])
        products = xp.matmul(images, mix[:, :width])
        fresh = products - vectors * values[:width]
        residuals = xp.linalg.vector_norm(fresh[:, :count], axis=0)
        if xp.all(residuals <= max(1e-7, 100 * eps) * values[:count] + 8 * eps * values[0]):
            if values[count - 1] > 2e4 * eps * values[0]:
                return vectors[:, :count].T, values[:count], products[:, :count].T
            if not rows.uses_float32:
                return None  # The last ones are lost in the rounding of the first.
            return leading_eigenpairs(rows.in_float64(), columns, count, rng, most_passes)
        if basis.shape[1] + width > min(_MOST_BLOCKS * width, n):
            kept = mix[:, : min(_KEPT_BLOCKS * width, n - width)]
            basis, images = xp.matmul(basis, kept), xp.matmul(images, kept)
    return None
