"""The eigenvectors of the scatter, by the quickest method whose result passes the check."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xpml import speed
from xpml.backend import Array, Namespace, elementwise, move, namespace_of
from xpml.backend.random import generator
from xpml.data import Rows
from xpml.data.sparse_rows import SparseRows
from xpml.exceptions import ConvergenceWarning, warn
from xpml.linalg import eigen_check
from xpml.linalg.eigen_check import DIRECT, ITERATIVE, LAST_RESORT, are_eigenpairs
from xpml.linalg.graded_svd import graded_svd
from xpml.linalg.lanczos import block_width, leading_eigenpairs
from xpml.linalg.moments import Cutoff, Moments, moments, require_square
from xpml.linalg.row_space import GradedSpace, GramSpace, row_basis
from xpml.linalg.square_roots import ScatterRoot, is_worth_keeping, scatter_root, summarise
from xpml.linalg.subspace import filtered_eigenpairs
from xpml.linalg.wide_matrix import WideMatrix

_MOST_PASSES = 300  # Where there is no direct method to turn to.


class Axes(NamedTuple):
    """Orthonormal `vectors` in rows, the scatter along each, and that along the features."""

    vectors: Array
    squares: Array
    columns: Moments
    method: str


def principal_axes(
    rows: Rows, wanted: float, random_state: Any
) -> tuple[Axes, Moments | ScatterRoot | None]:
    """The first `wanted` axes, or enough for that share of the variance; and any summary."""
    m, n, side = rows.n_rows, rows.n_features, min(rows.n_rows, rows.n_features)
    direct_passes = (m * n * side + 20 * side**3) / (4 * m * n * block_width(int(wanted)))
    is_too_broad = n > rows.square_limit
    if wanted >= 1 and (
        (is_too_broad and wanted < side / 4)
        or (direct_passes > speed.LANCZOS_PASSES and side > speed.LANCZOS_SIDE)
    ):
        columns = moments(rows, diagonal=True)
        rng, most = generator(random_state), _MOST_PASSES if is_too_broad else direct_passes
        found = leading_eigenpairs(rows, columns, int(wanted), rng, most)
        if found and are_eigenpairs(*found, columns, ITERATIVE):
            return _tidied(Axes(*found[:2], columns, "block Lanczos"), wanted), None
    if is_too_broad:
        rows.require_local(f"PCA of {n:,} features, unless for a few strong components,")
    require_square(rows.xp, side, "ask for a small whole number of components")
    if n > m and isinstance(rows, SparseRows):
        rows = rows.written_out()  # Which is smaller than their scatter.
    if n > m and rows.is_wide:
        return _in_row_space(rows, wanted), summarise(rows) if is_worth_keeping(rows) else None
    first = moments(rows)
    axes = _from_scatter(first, wanted)
    if eigen_check.is_proven(axes.squares, first.eps):
        return axes, first
    summary = summarise(rows, first)
    return axes_of(summary, wanted, axes if summary is first else None), summary


def axes_of(summary: Moments | ScatterRoot, wanted: float, quick: Axes | None = None) -> Axes:
    """The axes behind a summary that has kept its weakest direction. `quick` is a first try."""
    xp = namespace_of(summary.mean)

    def times_scatter(vectors: Array) -> Array:
        if isinstance(summary, Moments):
            return xp.matmul(vectors, summary.scatter)
        return xp.matmul(xp.matmul(vectors, summary.root.T), summary.root)

    axes = quick or (
        _from_scatter(summary, wanted) if isinstance(summary, Moments) else _by_svd(summary, wanted)
    )
    if eigen_check.is_proven(axes.squares, xp.eps(xp.double)) or _passes(
        axes, times_scatter, DIRECT
    ):
        return axes
    root = scatter_root(summary)
    basis = row_basis(root, Cutoff.EXACT)
    image = xp.matmul(root.padded_root(), basis)
    axes = _graded(image, lambda turn: xp.matmul(basis, turn), axes.columns, wanted, "graded SVD")
    return _as_last_resort(axes, times_scatter)


def _passes(
    axes: Axes, times_scatter: Callable[[Array], Array], standard: eigen_check.Standard
) -> bool:
    vectors, squares, columns, _ = axes
    return are_eigenpairs(vectors, squares, times_scatter(vectors), columns, standard)


def _as_last_resort(axes: Axes, times_scatter: Callable[[Array], Array]) -> Axes:
    if not _passes(axes, times_scatter, LAST_RESORT):
        warn(
            "The weakest components are lost in the rounding of X's largest values: scale the "
            "columns, look for wild values, or ask for fewer components.",
            ConvergenceWarning,
        )
    return axes


def _from_scatter(summary: Moments, wanted: float) -> Axes:
    xp, columns = namespace_of(summary.mean), summary.diagonal()
    if wanted >= 1 and (found := filtered_eigenpairs(summary.scatter, int(wanted), summary.eps)):
        return _tidied(Axes(*found, columns, "covariance"), wanted)
    # With the columns in falling order of size, LAPACK mostly keeps the digits of the small ones.
    order = xp.flip(xp.argsort(columns.scatter, stable=True))
    scatter = xp.take(xp.take(summary.scatter, order, axis=0), order, axis=1)
    squares, vectors = xp.linalg.eigh(scatter)
    vectors = xp.take(xp.flip(vectors, axis=1).T, xp.argsort(order), axis=1)
    return _tidied(Axes(vectors, xp.maximum(xp.flip(squares), 0.0), columns, "covariance"), wanted)


def _by_svd(summary: ScatterRoot, wanted: float) -> Axes:
    _, sizes, vectors = summary.xp.linalg.svd(summary.padded_root(), full_matrices=False)
    return _tidied(Axes(vectors, sizes * sizes, summary.diagonal(), "SVD"), wanted)


def _in_row_space(rows: Rows, wanted: float) -> Axes:
    xp, columns, wide = rows.xp, moments(rows, diagonal=True), WideMatrix(rows, centre=True)
    quick = GramSpace(wide, int(wanted))
    count = min(_count(xp, quick.squares, columns, wanted), quick.rank)
    if quick.is_sound(count):
        vectors = quick.lift(xp.eye(count, dtype=xp.double)).T
        return _tidied(Axes(vectors, quick.squares[:count], columns, quick.name), wanted)
    space = GradedSpace.of(wide, Cutoff.EXACT)
    axes = _graded(space.image(), space.lift, columns, wanted, space.name)
    return _as_last_resort(axes, lambda vectors: wide.mixed(wide.times(vectors.T)).T)


def _graded(
    image: Array, lift: Callable[[Array], Array], columns: Moments, wanted: float, method: str
) -> Axes:
    """From the rows in an orthonormal basis of their span, and that basis as a function."""
    xp = namespace_of(image)
    if not image.shape[1]:
        nothing = xp.zeros((0, columns.squares.shape[0]), dtype=xp.double)
        return _tidied(Axes(nothing, xp.zeros(0, dtype=xp.double), columns, method), wanted)
    _, sizes, turn = graded_svd(xp, image)
    count = min(_count(xp, sizes * sizes, columns, wanted), sizes.shape[0])
    return _tidied(Axes(lift(turn[:, :count]).T, sizes[:count] ** 2, columns, method), wanted)


def _count(xp: Namespace, squares: Array, columns: Moments, wanted: float) -> int:
    if wanted >= 1:
        return int(wanted)
    is_short = xp.cumulative_sum(squares) < wanted * (1 - 1e-12) * xp.sum(columns.scatter)
    return max(min(int(xp.count_nonzero(is_short)) + 1, squares.shape[0]), 1)


def _tidied(axes: Axes, wanted: float) -> Axes:
    """Exactly the wanted number of axes, each with its largest entry positive."""
    vectors, squares, columns, method = axes
    xp, (known, n) = namespace_of(squares), vectors.shape
    count = _count(xp, squares, columns, wanted)
    if count > known:  # The rows span no more, so any perpendicular directions will do.
        xp.require_memory(32 * n * count, f"{count:,} components", "ask for fewer")

        def perpendicular(spare: Array) -> Array:
            return spare - xp.matmul(vectors.T, xp.matmul(vectors, spare))

        spare = move(generator(0).standard_normal((n, count - known)), xp)
        for _ in range(2):  # Projecting comes last, as QR leaves its rounding in huge columns.
            spare = perpendicular(xp.linalg.qr(perpendicular(spare))[0])
        vectors = xp.concat([vectors, spare.T])
        squares = xp.concat([squares, xp.zeros(count - known, dtype=xp.double)])
    vectors = vectors[:count, :]
    is_tied = _is_tied(xp, vectors, xp.max(xp.abs(vectors), axis=1, keepdims=True))
    places = xp.argmax(is_tied, axis=1) + xp.arange(0, count * n, n)
    leaders = xp.take(xp.reshape(vectors, (-1,)), places)[:, None]
    return Axes(_signed(xp, vectors, leaders), squares[:count], columns, method)


@elementwise
def _is_tied(xp: Namespace, vectors: Array, largest: Array) -> Array:
    """Entries that tie up to rounding go to the first, so that rounding cannot flip a sign."""
    return xp.astype(xp.abs(vectors) >= largest * (1 - 1e-5), xp.int8)


@elementwise
def _signed(xp: Namespace, vectors: Array, leaders: Array) -> Array:
    return xp.where(leaders < 0, -vectors, vectors)
