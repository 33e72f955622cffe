"""The scatter times a few vectors, in one pass and without forming it."""

from functools import partial

from xpml.backend import Array, Namespace
from xpml.data import Block, Rows


def scatter_times(rows: Rows, centre: Array, V: Array, at_least: int) -> tuple[Array, Array]:
    """SV and the diagonal of VᵀSV, for S = Σ w (x − centre)(x − centre)ᵀ.

    The second is summed from squares, so it keeps its digits where V is nearly in S's null space.
    """
    xp = rows.xp
    operands = (xp.cast(part, rows.dtype) for part in (V, xp.matmul(centre, V)))
    terms = partial(_block_terms, xp, *operands)
    product, total, squares = rows.sum(terms, scratch=3 * V.shape[1], at_least=at_least)
    product -= centre[:, None] * total
    return product, squares


def _block_terms(xp: Namespace, V: Array, origin: Array, block: Block) -> tuple[Array, ...]:
    Z = xp.matmul(block.X, V) - origin
    weighted = block.weighted(Z)
    sums = xp.matmul(block.X.T, weighted), xp.sum(weighted, axis=0), xp.sum(weighted * Z, axis=0)
    return tuple(xp.cast(part, xp.double) for part in sums)
