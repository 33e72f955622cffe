"""A square root of a Gram matrix that is as accurate as a QR decomposition of the rows.

Forming AᵀA blurs every direction weaker than about 1e-8 of the strongest. Those are few, so one
more pass measures just them again, magnified. It is Cholesky QR2 (Fukaya et al., 2014) confined to
the weak subspace: all matrix products, so it runs at full speed on threads and GPUs.
"""

from collections.abc import Callable

from xpml.backend import Array, Namespace
from xpml.data import Block, Rows
from xpml.linalg.moments import DOUBLE_CONDITION, correlations

#: A block's part of A and of the targets B, or `None` without targets.
Matrices = Callable[[Block], tuple[Array, Array | None]]


def gram_root(xp: Namespace, gram: Array, source: tuple[Rows, Matrices] | None = None) -> Array:
    """[R, C] with RᵀR = AᵀA and RᵀC = AᵀB, from `gram` = [AᵀA, AᵀB] of shape (n, n + k).

    `source` gives A and B again. It may be left out when AᵀA is well conditioned.
    """
    n = gram.shape[0]
    scale, correlation = correlations(xp, gram[:, :n])
    norms = xp.sqrt(xp.linalg.diagonal(gram[:, :n]))
    values, vectors = xp.linalg.eigh(correlation)
    n_weak = int(xp.count_nonzero(values < values[-1] / DOUBLE_CONDITION)) if source else 0

    strong, sizes = vectors[:, n_weak:], xp.sqrt(values[n_weak:])[:, None]
    to_strong = strong.T / scale / sizes  # A @ to_strong.T has orthonormal columns.
    upper = sizes * strong.T * norms
    upper_targets = xp.matmul(to_strong, gram[:, n:])
    if not (source and n_weak):
        return xp.concat([upper, upper_targets], axis=1)

    weak_sizes = xp.sqrt(xp.maximum(values[:n_weak], 64 * xp.eps(xp.double) * values[-1]))
    magnify = vectors[:, :n_weak] / scale[:, None] / weak_sizes
    from_weak = weak_sizes[:, None] * vectors[:, :n_weak].T * norms
    rows, matrices = source

    def measure(block: Block) -> Array:
        A, B = matrices(block)
        weak = xp.matmul(A, magnify)
        parts = [weak, A] if B is None else [weak, A, B]
        return xp.concat([xp.matmul(weak.T, part) for part in parts], axis=1)

    measured = rows.sum(measure, scratch=2 * n + n_weak, at_least=min(4 * n_weak, 2048))
    overlap = xp.matmul(to_strong, measured[:, n_weak : n_weak + n].T)
    rest, turn = xp.linalg.eigh(measured[:, :n_weak] - xp.matmul(overlap.T, overlap))
    is_real = (rest > 4 * xp.eps(xp.double) * xp.abs(rest[-1]))[:, None]
    rest = xp.sqrt(xp.abs(rest))[:, None]
    lower = xp.where(is_real, rest, 0.0) * xp.matmul(turn.T, from_weak)
    unexplained = measured[:, n_weak:][:, n:] - xp.matmul(overlap.T, upper_targets)
    lower_targets = xp.where(is_real, xp.matmul(turn.T, unexplained) / rest, 0.0)
    top = xp.concat([upper + xp.matmul(overlap, from_weak), upper_targets], axis=1)
    return xp.concat([top, xp.concat([lower, lower_targets], axis=1)])
