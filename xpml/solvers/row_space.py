"""An orthonormal basis V of the space that the rows span.

Every least-norm or penalised solution lies in that space, so a model can be fitted on the columns
of AV, which are independent and no more than the rows, and lifted back. V is as large as X, so it
is never stored: X is read a block of columns at a time.
"""

from functools import reduce
from typing import Any, Protocol

from xpml.backend import Array, Namespace, namespace_of
from xpml.data.blocks import Block
from xpml.data.rows import Rows
from xpml.moments import DOUBLE_CONDITION, Reading, correlations, moments
from xpml.solvers.factored import Factored
from xpml.solvers.kernel import Kernel

# Ties between columns that are only rounding shift a least-norm answer by that rounding times the
# square of the columns' ratio. These ratios keep the shift small in float64 and in float32.
_TIER_RATIO = 1e3
_COARSE_TIER_RATIO = 30.0
_WEAK = 1e-3  # A direction this much weaker than the strongest magnifies rounding as much.


class RowSpace(Protocol):
    """A basis V of shape (features, rank)."""

    name: str
    rank: int

    def image(self) -> Array:
        """AV, of shape (rows, rank)."""

    def project(self, slopes: Array) -> Array:
        """Vᵀ slopes: from (features, k) to (rank, k)."""

    def lift(self, coordinates: Array) -> Array:
        """V coordinates: from (rank, k) to (features, k)."""


class KernelSpace:
    """From the eigenvectors of AAᵀ: quick, but blind to what is far weaker than the strongest."""

    name = "row space"

    def __init__(self, kernel: Kernel) -> None:
        xp, self.rank = kernel.xp, kernel.largest_rank
        self._xp, self._kernel = xp, kernel
        values, vectors = xp.linalg.eigh(kernel.matrix)
        self.squares = xp.flip(values)[: self.rank]
        self._left = xp.flip(vectors, axis=1)[:, : self.rank]
        self._sizes = xp.sqrt(self.squares)

    def is_sound(self, count: int) -> bool:
        """Whether the first `count` directions are strong enough to have kept their digits."""
        return count > 0 and bool(self.squares[count - 1] > self.squares[0] / DOUBLE_CONDITION)

    def image(self) -> Array:
        return self._left * self._sizes

    def project(self, slopes: Array) -> Array:
        return self._xp.matmul(self._left.T, self._kernel.times(slopes)) / self._sizes[:, None]

    def lift(self, coordinates: Array) -> Array:
        """The coordinates may be those along the first few directions only."""
        count = coordinates.shape[0]
        mix = self._xp.matmul(self._left[:, :count], coordinates / self._sizes[:count, None])
        return self._kernel.mixed(mix)


class GradedSpace:
    """Right for columns in any mix of units, and however they depend on each other.

    The columns are taken in tiers of falling size. Each tier adds the directions Q that it and the
    larger ones span, judged with each column in units of its `noise`. In E = AᵀQ, a column's
    entries for later tiers' directions are then set to exactly 0: they are rounding, which in a
    timestamp can outweigh a whole column of shares. V = ET is E made orthonormal.
    """

    name = "graded row space"

    def __init__(self, kernel: Kernel, norms: Array, noise: Array) -> None:
        self._xp, self._kernel = kernel.xp, kernel
        self._left, reach = _staircase(kernel, norms, noise)
        self._columns, self.rank = kernel.columns.but(note=reach), self._left.shape[1]
        self._options: dict[str, Any] = {
            "scratch": 4 * kernel.rows.n_rows,
            "at_least": 2 * kernel.rows.n_rows,
        }
        #: T, as the product of these. Multiplying them out would cancel.
        self._turns: list[Array] = []
        if self.rank:
            self._orthonormalise()

    @classmethod
    def of(cls, kernel: Kernel, reading: Reading) -> "GradedSpace":
        """For the user's own rows."""
        rows, norms = kernel.rows, kernel.column_norms()
        kernel.require_no_wild_row(norms)
        columns = moments(rows.but(y=None, n_classes=0, dtype=rows.xp.wide), diagonal=True)
        return cls(kernel, norms, columns.noise(norms, reading))

    def _basis(self, block: Block) -> Array:
        """Some rows of V, with the same rounding every time."""
        xp = self._xp
        is_reached = xp.arange(self.rank) < block.note[:, None]
        E = xp.where(is_reached, xp.matmul(self._kernel.part(block), self._left), 0.0)
        return reduce(xp.matmul, self._turns, E)

    def _orthonormalise(self) -> None:
        """Shifted Cholesky QR (Fukaya et al., 2020), which unlike Householder's keeps E's zeros."""
        xp = self._xp
        shift = 8 * self.rank * xp.eps(xp.wide) * xp.eye(self.rank, dtype=xp.wide)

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
        xp, part = self._xp, self._kernel.part
        return self._columns.sum(
            lambda block: xp.matmul(part(block).T, self._basis(block)), **self._options
        )

    def project(self, slopes: Array) -> Array:
        def along(block: Block) -> Array:
            its_slopes = slopes[block.start : block.start + block.X.shape[0], :]
            return self._xp.matmul(self._basis(block).T, its_slopes)

        return self._columns.sum(along, **self._options)

    def lift(self, coordinates: Array) -> Array:
        return self._columns.map(
            lambda block: self._xp.matmul(self._basis(block), coordinates), **self._options
        )


def _staircase(kernel: Kernel, norms: Array, noise: Array) -> tuple[Array, Array]:
    """Q, of shape (rows, rank), and how many of its directions each column reaches."""
    xp, m = kernel.xp, kernel.rows.n_rows
    is_left = norms > noise
    ratio = _COARSE_TIER_RATIO if xp.any(is_left & (noise > 1e-9 * norms)) else _TIER_RATIO
    left, root = xp.zeros((m, 0), dtype=xp.wide), xp.zeros((0, m), dtype=xp.wide)
    reach, count, size = xp.zeros(norms.shape[0], dtype=xp.int64), 0, max(4 * m, 1024)
    while xp.any(is_left) and left.shape[1] < kernel.largest_rank:
        is_due = is_left & (norms * ratio > xp.max(xp.where(is_left, norms, 0.0)))
        numbers = xp.nonzero(is_due)[0]
        count += numbers.shape[0]
        for start in range(0, numbers.shape[0], size):
            some = numbers[start : min(start + size, numbers.shape[0])]
            scaled = kernel.part(kernel.columns.take(some)) / xp.take(noise, some)[:, None]
            root = xp.concat([root, scaled])
            root = xp.qr_triangle(root) if root.shape[0] > m else root
        _, sizes, spanned = xp.linalg.svd(root, full_matrices=False)
        rank = max(min(_above_noise(xp, sizes, count), kernel.largest_rank), left.shape[1])
        left = _widened(xp, left, spanned[:rank, :].T)
        if rank and sizes[rank - 1] < _WEAK * sizes[0] and xp.any(is_left & ~is_due):
            is_due = is_due | (
                is_left & _is_spanned(kernel, noise, spanned[:rank, :], sizes[:rank])
            )
        reach, is_left = xp.where(is_due, rank, reach), is_left & ~is_due
    return left, xp.where(is_left, left.shape[1], reach)


def _is_spanned(kernel: Kernel, noise: Array, directions: Array, sizes: Array) -> Array:
    """Whether each column is a combination of larger ones, as a duration is of two timestamps.

    Their difference is blurred by their rounding, so such a column sticks out of their span by more
    than its own noise. That must not count as a part along any later direction.
    """
    xp, norm = kernel.xp, kernel.xp.linalg.vector_norm

    def is_spanned(block: Block) -> Array:
        columns = kernel.part(block) / block.note[:, None]
        along = xp.matmul(columns, directions.T)
        off = norm(columns - xp.matmul(along, directions), axis=1)
        return (off <= norm(along / sizes, axis=1)) & (off <= 1e-6 * norm(columns, axis=1))

    return kernel.columns.but(note=noise).map(is_spanned, scratch=4 * kernel.rows.n_rows)


def _above_noise(xp: Namespace, sizes: Array, n_columns: int) -> int:
    """The rank, from the singular values of columns in units of their noise.

    Where many columns share few directions, their noise adds up.
    """
    directions = max(int(xp.count_nonzero(sizes > 1)), 1)
    return int(xp.count_nonzero(sizes > max(n_columns / directions, 1) ** 0.5))


def _widened(xp: Namespace, narrow: Array, wide: Array) -> Array:
    """An orthonormal basis of the span of `wide` that starts with the columns of `narrow`."""
    if not narrow.shape[1]:
        return wide
    return xp.matmul(wide, xp.linalg.qr(xp.matmul(wide.T, narrow), mode="complete")[0])


def row_space(kernel: Kernel, reading: Reading) -> RowSpace:
    """The quick basis where it is sound, and otherwise the graded one."""
    space = KernelSpace(kernel)
    return space if space.is_sound(space.rank) else GradedSpace.of(kernel, reading)


def rank_of(summary: Factored, reading: Reading) -> int:
    """The rank of the features behind a square root."""
    xp, (root, norms, noise) = summary.xp, _with_noise(summary, reading)
    return _above_noise(xp, xp.linalg.svdvals(root / noise), int(xp.count_nonzero(norms > noise)))


def row_basis(summary: Factored, reading: Reading) -> Array:
    """V for the features behind a square root. If they are independent, it just selects them."""
    xp, (root, norms, noise) = namespace_of(summary.mean), _with_noise(summary, reading)
    varying = xp.nonzero(norms > noise)[0]
    if varying.shape[0] <= root.shape[0] and rank_of(summary, reading) == varying.shape[0]:
        return xp.astype(xp.arange(norms.shape[0])[:, None] == varying, xp.wide)
    space = GradedSpace(Kernel(Rows(xp, root, xp.wide), centre=False), norms, noise)
    return space.lift(xp.eye(space.rank, dtype=xp.wide))


def _with_noise(summary: Factored, reading: Reading) -> tuple[Array, Array, Array]:
    xp, columns = namespace_of(summary.mean), summary.diagonal()
    root, norms = summary.padded_root()[:, : columns.squares.shape[0]], xp.sqrt(columns.squares)
    return root, norms, columns.noise(norms, reading)
