"""An orthonormal basis V of the space that the rows span.

Every least-norm or penalised solution lies in that space, so a model can be fitted on the columns
of AV, which are independent and no more than the rows, and lifted back. V is as large as X, so it
is never stored. A space gives AV as `image`, and multiplies by Vᵀ in `project` and by V in `lift`.
"""

from functools import reduce
from typing import Any

from xpml.backend import Array, Namespace, namespace_of
from xpml.data import Block, Rows
from xpml.linalg.moments import DOUBLE_CONDITION, Cutoff, correlations, moments
from xpml.linalg.square_roots import ScatterRoot
from xpml.linalg.subspace import filtered_eigenpairs
from xpml.linalg.wide_matrix import WideMatrix

# Ties between columns that are only rounding shift a least-norm answer by that rounding times the
# square of the columns' ratio. These ratios keep the shift small in float64 and in float32.
_TIER_RATIO = 1e3
_COARSE_TIER_RATIO = 30.0  # Its square leaves four of float32's digits.
_WEAK = 1e-3  # A direction this much weaker than the strongest magnifies rounding as much.


class GramSpace:
    """From the eigenvectors of AAᵀ: quick, but blind to what is far weaker than the strongest."""

    name = "row space"

    def __init__(self, wide: WideMatrix, count: int = 0) -> None:
        """Given a `count`, it may have only so many of the leading directions."""
        xp, self.rank = wide.xp, wide.largest_rank
        self._xp, self._wide = xp, wide
        if count and (found := filtered_eigenpairs(wide.gram, count, xp.eps(xp.double))):
            self._left, self.squares, self.rank = found[0].T, found[1], count
        else:
            values, vectors = xp.linalg.eigh(wide.gram)
            self.squares = xp.flip(values)[: self.rank]
            self._left = xp.flip(vectors, axis=1)[:, : self.rank]
        self._sizes = xp.sqrt(self.squares)

    def is_sound(self, count: int) -> bool:
        """Whether the first `count` directions are strong enough to have kept their digits."""
        return count > 0 and bool(self.squares[count - 1] > self.squares[0] / DOUBLE_CONDITION)

    def image(self) -> Array:
        return self._left * self._sizes

    def project(self, slopes: Array) -> Array:
        return self._xp.matmul(self._left.T, self._wide.times(slopes)) / self._sizes[:, None]

    def lift(self, coordinates: Array) -> Array:
        """The coordinates may be those along the first few directions only."""
        count = coordinates.shape[0]
        mix = self._xp.matmul(self._left[:, :count], coordinates / self._sizes[:count, None])
        return self._wide.mixed(mix)


class GradedSpace:
    """Right for columns in any mix of units, and however they depend on each other.

    The columns are taken in tiers of falling size. Each tier adds the directions Q that it and the
    larger ones span, judged with each column in units of its `noise`. In E = AᵀQ, a column's
    entries for later tiers' directions are then set to exactly 0: they are rounding, which in a
    timestamp can outweigh a whole column of shares. V = ET is E made orthonormal.
    """

    name = "graded row space"

    def __init__(self, wide: WideMatrix, norms: Array, noise: Array) -> None:
        self._xp, self._wide = wide.xp, wide
        self._left, reach = _staircase(wide, norms, noise)
        self._columns, self.rank = wide.columns.but(note=reach), self._left.shape[1]
        m = wide.rows.n_rows
        self._options: dict[str, Any] = {"scratch": 4 * m, "at_least": 2 * m}
        #: T, as the product of these. Multiplying them out would cancel.
        self._turns: list[Array] = []
        if self.rank:
            self._orthonormalise()

    @classmethod
    def of(cls, wide: WideMatrix, cutoff: Cutoff) -> "GradedSpace":
        """For the user's own rows."""
        rows, norms = wide.rows, wide.column_norms()
        wide.require_no_wild_row(norms)
        columns = moments(rows.features().in_float64(), diagonal=True)
        return cls(wide, norms, columns.noise(norms, cutoff))

    def _basis(self, block: Block) -> Array:
        """Some rows of V, with the same rounding every time."""
        xp = self._xp
        is_reached = xp.arange(self.rank) < block.note[:, None]
        E = xp.where(is_reached, xp.matmul(self._wide.part(block), self._left), 0.0)
        return reduce(xp.matmul, self._turns, E)

    def _orthonormalise(self) -> None:
        """Shifted Cholesky QR (Fukaya et al., 2020), which unlike Householder's keeps E's zeros."""
        xp = self._xp
        shift = 8 * self.rank * xp.eps(xp.double) * xp.eye(self.rank, dtype=xp.double)

        def gram(block: Block) -> Array:
            V = self._basis(block)
            return xp.matmul(V.T, V)

        for _ in range(4):  # Each round gains a factor of a million or more.
            scale, correlation = correlations(xp, self._columns.sum(gram, **self._options))
            inverse = xp.invert_triangle(xp.linalg.cholesky(correlation + shift))
            self._turns.append(inverse.T / scale[:, None])
            if xp.max(xp.sum(inverse * inverse, axis=0)) < 100:
                return

    def image(self) -> Array:
        xp, part = self._xp, self._wide.part
        return self._columns.sum(lambda b: xp.matmul(part(b).T, self._basis(b)), **self._options)

    def project(self, slopes: Array) -> Array:
        def along(block: Block) -> Array:
            its_slopes = slopes[block.start : block.start + block.X.shape[0], :]
            return self._xp.matmul(self._basis(block).T, its_slopes)

        return self._columns.sum(along, **self._options)

    def lift(self, coordinates: Array) -> Array:
        xp = self._xp
        return self._columns.map(lambda b: xp.matmul(self._basis(b), coordinates), **self._options)


def _staircase(wide: WideMatrix, norms: Array, noise: Array) -> tuple[Array, Array]:
    """Q, of shape (rows, rank), and how many of its directions each column reaches."""
    xp, m = wide.xp, wide.rows.n_rows
    is_left = norms > noise
    ratio = _COARSE_TIER_RATIO if xp.any(is_left & (noise > 1e-9 * norms)) else _TIER_RATIO
    left, root = xp.zeros((m, 0), dtype=xp.double), xp.zeros((0, m), dtype=xp.double)
    reach, count, size = xp.zeros(norms.shape[0], dtype=xp.int64), 0, max(4 * m, 1024)
    while xp.any(is_left) and left.shape[1] < wide.largest_rank:
        is_due = is_left & (norms * ratio > xp.max(xp.where(is_left, norms, 0.0)))
        numbers = xp.nonzero(is_due)[0]
        count += numbers.shape[0]
        for start in range(0, numbers.shape[0], size):
            some = numbers[start : min(start + size, numbers.shape[0])]
            scaled = wide.part(wide.columns.take(some)) / xp.take(noise, some)[:, None]
            root = xp.concat([root, scaled])
            root = xp.qr_triangle(root) if root.shape[0] > m else root
        _, sizes, spanned = xp.linalg.svd(root, full_matrices=False)
        rank = max(min(_above_noise(xp, sizes, count), wide.largest_rank), left.shape[1])
        left = _completed(xp, left, spanned[:rank, :].T)
        if rank and sizes[rank - 1] < _WEAK * sizes[0] and xp.any(is_left & ~is_due):
            is_due = is_due | (is_left & _is_spanned(wide, noise, spanned[:rank, :], sizes[:rank]))
        reach, is_left = xp.where(is_due, rank, reach), is_left & ~is_due
    return left, xp.where(is_left, left.shape[1], reach)


def _is_spanned(wide: WideMatrix, noise: Array, directions: Array, sizes: Array) -> Array:
    """Whether each column is a combination of larger ones, as a duration is of two timestamps.

    Their difference is blurred by their rounding, so such a column sticks out of their span by more
    than its own noise. That must not count as a part along any later direction.
    """
    xp, norm = wide.xp, wide.xp.linalg.vector_norm

    def is_spanned(block: Block) -> Array:
        columns = wide.part(block) / block.note[:, None]
        along = xp.matmul(columns, directions.T)
        off = norm(columns - xp.matmul(along, directions), axis=1)
        return (off <= norm(along / sizes, axis=1)) & (off <= 1e-6 * norm(columns, axis=1))

    return wide.columns.but(note=noise).map(is_spanned, scratch=4 * wide.rows.n_rows)


def _above_noise(xp: Namespace, sizes: Array, n_columns: int) -> int:
    """The rank, from the singular values of columns in units of their noise.

    Where many columns share few directions, their noise adds up.
    """
    directions = max(int(xp.count_nonzero(sizes > 1)), 1)
    return int(xp.count_nonzero(sizes > max(n_columns / directions, 1) ** 0.5))


def _completed(xp: Namespace, part: Array, whole: Array) -> Array:
    """An orthonormal basis of the span of `whole` that starts with the columns of `part`."""
    if not part.shape[1]:
        return whole
    return xp.matmul(whole, xp.linalg.qr(xp.matmul(whole.T, part), mode="complete")[0])


def row_space(wide: WideMatrix, cutoff: Cutoff) -> GramSpace | GradedSpace:
    """The quick basis where it is sound, and otherwise the graded one."""
    space = GramSpace(wide)
    return space if space.is_sound(space.rank) else GradedSpace.of(wide, cutoff)


def rank_of(summary: ScatterRoot, cutoff: Cutoff) -> int:
    """The rank of the features behind a square root."""
    xp, (root, norms, noise) = summary.xp, _with_noise(summary, cutoff)
    return _above_noise(xp, xp.linalg.svdvals(root / noise), int(xp.count_nonzero(norms > noise)))


def row_basis(summary: ScatterRoot, cutoff: Cutoff) -> Array:
    """V for the features behind a square root. If they are independent, it just selects them."""
    xp, (root, norms, noise) = namespace_of(summary.mean), _with_noise(summary, cutoff)
    varying = xp.nonzero(norms > noise)[0]
    if varying.shape[0] <= root.shape[0] and rank_of(summary, cutoff) == varying.shape[0]:
        return xp.astype(xp.arange(norms.shape[0])[:, None] == varying, xp.double)
    space = GradedSpace(WideMatrix(Rows(xp, root, xp.double), centre=False), norms, noise)
    return space.lift(xp.eye(space.rank, dtype=xp.double))


def _with_noise(summary: ScatterRoot, cutoff: Cutoff) -> tuple[Array, Array, Array]:
    xp, columns = namespace_of(summary.mean), summary.diagonal()
    root, norms = summary.padded_root()[:, : columns.squares.shape[0]], xp.sqrt(columns.squares)
    return root, norms, columns.noise(norms, cutoff)
