"""The eigenvectors of the scatter, by whichever method suits the data's shape."""

from typing import Any, NamedTuple

from xpml.backend import Array, Namespace, move, namespace_of
from xpml.backend.random import generator
from xpml.data.rows import Rows
from xpml.moments import Moments, moments, require_square
from xpml.solvers.factored import Factored, is_worth_keeping, summarise
from xpml.solvers.kernel import Kernel
from xpml.solvers.krylov import block_width, leading_eigenpairs
from xpml.solvers.row_space import RowSpace

_USUAL_PASSES = 25
_MOST_PASSES = 300
# An eigenvalue within this many roundings of the largest needs no second look at the rows.
_SAFE_ROUNDINGS = 3e4


class Axes(NamedTuple):
    """Orthonormal `vectors` in rows, the scatter along each, and that along the features."""

    vectors: Array
    squares: Array
    columns: Moments


def principal_axes(
    rows: Rows, wanted: float, random_state: Any
) -> tuple[Axes, Moments | Factored | None]:
    """The first `wanted` axes, or enough for that share of the variance; and any summary."""
    m, n, side = rows.n_rows, rows.n_features, min(rows.n_rows, rows.n_features)
    direct_passes = (m * n * side + 20 * side**3) / (4 * m * n * block_width(int(wanted)))
    is_too_broad = n > rows.square_limit
    if wanted >= 1 and (
        (is_too_broad and wanted < side / 4) or (direct_passes > _USUAL_PASSES and side > 500)
    ):
        columns = moments(rows, diagonal=True)
        rng, most = generator(random_state), _MOST_PASSES if is_too_broad else direct_passes
        if found := leading_eigenpairs(rows, columns, int(wanted), rng, most):
            return _tidied(Axes(found[1].T, found[0], columns), wanted), None
    if is_too_broad:
        rows.require_local(f"PCA of {n:,} features, unless for a few strong components,")
    require_square(rows.xp, side, "ask for a small whole number of components")
    if n > m and rows.is_wide:
        return _in_row_space(rows, wanted), summarise(rows) if is_worth_keeping(rows) else None
    first = moments(rows)
    axes = axes_of(first, wanted)
    if axes.squares[-1] > _SAFE_ROUNDINGS * max(first.eps, 1e-11) * axes.squares[0]:
        return axes, first
    summary = summarise(rows, first)
    return axes if summary is first else axes_of(summary, wanted), summary


def axes_of(summary: Moments | Factored, wanted: float) -> Axes:
    """The axes of the rows behind a summary."""
    xp = namespace_of(summary.mean)
    columns = summary.diagonal()
    # With the columns in falling order of size, LAPACK keeps the digits of the small ones.
    order = xp.argsort(-columns.scatter, stable=True)
    if isinstance(summary, Moments):
        scatter = xp.take(xp.take(summary.scatter, order, axis=0), order, axis=1)
        squares, vectors = xp.linalg.eigh(scatter)
        if squares[0] < 1e-8 * squares[-1]:  # Rayleigh quotients have twice the correct digits.
            squares = xp.sum(vectors * xp.matmul(scatter, vectors), axis=0)
            rising = xp.argsort(squares, stable=True)
            squares, vectors = xp.take(squares, rising), xp.take(vectors, rising, axis=1)
        squares, vectors = xp.maximum(xp.flip(squares), 0.0), xp.flip(vectors, axis=1).T
    else:
        root = xp.concat([summary.root, xp.zeros_like(summary.mean)[None, :]])  # Never empty.
        _, sizes, vectors = xp.linalg.svd(xp.take(root, order, axis=1), full_matrices=False)
        squares = sizes * sizes
    return _tidied(Axes(xp.take(vectors, xp.argsort(order), axis=1), squares, columns), wanted)


def _in_row_space(rows: Rows, wanted: float) -> Axes:
    xp, columns = rows.xp, moments(rows, diagonal=True)
    space = RowSpace(Kernel(rows, centre=True))
    squares = space.sizes**2
    count = min(_count(xp, squares, columns, wanted), space.rank)
    vectors = space.lift(xp.eye(space.rank, count, dtype=xp.wide)).T
    return _tidied(Axes(vectors, squares[:count], columns), wanted)


def _count(xp: Namespace, squares: Array, columns: Moments, wanted: float) -> int:
    if wanted >= 1:
        return int(wanted)
    is_short = xp.cumulative_sum(squares) < wanted * (1 - 1e-12) * xp.sum(columns.scatter)
    return max(min(int(xp.count_nonzero(is_short)) + 1, squares.shape[0]), 1)


def _tidied(axes: Axes, wanted: float) -> Axes:
    """Exactly the wanted number of axes, each with its largest entry positive."""
    vectors, squares, columns = axes
    xp, (known, n) = namespace_of(squares), vectors.shape
    count = _count(xp, squares, columns, wanted)
    if count > known:  # The rows span no more, so any perpendicular directions will do.
        xp.require_memory(32 * n * count, f"{count:,} components", "ask for fewer")
        spare = move(generator(0).standard_normal((n, count - known)), xp)
        for _ in range(2):
            spare = xp.linalg.qr(spare - xp.matmul(vectors.T, xp.matmul(vectors, spare)))[0]
        vectors = xp.concat([vectors, spare.T])
        squares = xp.concat([squares, xp.zeros(count - known, dtype=xp.wide)])
    vectors = vectors[:count, :]
    # Entries that tie up to rounding go to the first, so that rounding cannot flip a sign.
    sizes = xp.abs(vectors)
    is_tied = sizes >= xp.max(sizes, axis=1, keepdims=True) * (1 - 1e-5)
    leaders = xp.argmax(xp.astype(is_tied, xp.int8), axis=1) + xp.arange(0, count * n, n)
    signs = xp.sign(xp.take(xp.reshape(vectors, (-1,)), leaders))
    return Axes(vectors * signs[:, None], squares[:count], columns)
