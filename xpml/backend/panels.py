"""A tall matrix's AᵀA as a sum of many small products.

OpenBLAS packs both operands of a product into buffers, which takes as long as the arithmetic when
A has few columns. Its AVX-512 kernels skip that for small general products, but never for AᵀA.
"""

from functools import cache

import numpy as np

from xpml import speed
from xpml.backend import threads
from xpml.backend.namespace import Array

_UNPACKED_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}


@cache
def _multiplies_unpacked() -> bool:
    kernels = {getattr(library, "architecture", None) for library in threads.blas_libraries()}
    return bool(kernels) and kernels <= _UNPACKED_KERNELS


def are_quicker(A: Array) -> bool:
    """Whether `gram` beats BLAS's own AᵀA on this matrix and this processor."""
    m, n = A.shape
    most = speed.PANEL_MOST_COLUMNS if A.strides[1] == A.itemsize else speed.PANEL_COLUMNS
    return m >= speed.PANEL_LEAST_ROWS and 1 < n <= most and _multiplies_unpacked()


def gram(A: Array) -> Array:
    """The lower triangle, a panel of columns at a time, and its mirror image."""
    (m, n), height = A.shape, speed.PANEL_ROWS
    stack, rest = A[: m - m % height].reshape(-1, height, n), A[m - m % height :]
    lower, width = rest.T @ rest, min(speed.PANEL_COLUMNS, (n + 1) // 2)
    for start in range(0, n, width):
        # One column too many, or NumPy would take the first panel for an AᵀA.
        panel, before = slice(start, start + width), slice(start + width + (start == 0))
        lower[panel, before] += np.add.reduce(stack[:, :, panel].mT @ stack[:, :, before])
    return np.where(np.tri(n, dtype=bool), lower, lower.T)
