"""The mergeable summary of rows: their weight, mean and scatter.

Sums of products are taken about a point near the mean, so that nothing cancels, and accumulated in
float64. Whether float32 products were good enough is judged afterwards, from the result. That
makes one shift for all blocks as safe as centring each on its own mean, and data near the origin
needs no shifted copy at all.
"""

import math
from dataclasses import dataclass
from enum import Enum
from functools import partial

from xpml import speed
from xpml.backend import Array, Namespace, elementwise, namespace_of
from xpml.data import Block, Rows
from xpml.data.arrays import is_float32
from xpml.files.fields import Fields
from xpml.linalg.columns import Quantiles, quantiles

#: The condition, on scaled columns, up to which each float's products serve.
SINGLE_CONDITION = 3e3
DOUBLE_CONDITION = 1e6  # Ten digits are left.

_RANK_CUTOFF = 1e-12  # Of a column's length: some thousand roundings of the products.
_COARSE_CUTOFF = 1e-9  # The coefficients for a stronger direction cancel with digits to spare.
_MOST_ROUNDING = 1e-3  # Of a column's length. Values that are coarser may still be exact.


class Cutoff(Enum):
    """How weak a direction may be, and still count as being in the data."""

    ROUNDED = "stronger than the rounding of the stored values, which may be float32"
    EXACT = "stronger than float64's rounding"
    COARSE = "far stronger than that"

    @classmethod
    def usual(cls, l2: float) -> "Cutoff":
        """A penalty tames the directions that rounding has made, so it need not leave them out."""
        return cls.EXACT if l2 else cls.ROUNDED


@dataclass(frozen=True)
class Moments:
    """Weighted moments of n features, followed by k targets if the rows have any."""

    weight: float
    mean: Array  # (n + k,)
    scatter: Array  # Σ w (x - mean)(x - mean)ᵀ: its first n rows, or only its diagonal.
    rounding: Array  # (n,) The most that being stored as floats has changed each feature's values.
    eps: float  # The precision of the products.

    @staticmethod
    def declare(fields: Fields, n: int, k: int, is_diagonal: bool | None) -> None:
        fields["weight"].positive()
        fields["mean"].floats(n + k)
        scatter = fields["scatter"]
        is_diagonal = getattr(scatter.value, "ndim", 0) == 1 if is_diagonal is None else is_diagonal
        scatter.floats(*([n] if is_diagonal else [n, n + k]))
        fields["rounding"].floats(n)
        fields["eps"].positive()

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together (Chan, Golub and LeVeque, 1979)."""
        weight, mean, gap = pooled(self.weight, self.mean, other.weight, other.mean)
        n = self.scatter.shape[0]
        between = gap[:n] ** 2 if self.scatter.ndim == 1 else gap[:n, None] * gap
        rounding = namespace_of(mean).maximum(self.rounding, other.rounding)
        scatter = self.scatter + other.scatter + between
        return Moments(weight, mean, scatter, rounding, max(self.eps, other.eps))

    def scaled(self, factors: Array) -> "Moments":
        """The moments with each feature times its factor."""
        both = padded_factors(factors, self.mean)
        scatter = self.scatter * (factors**2 if self.scatter.ndim == 1 else factors[:, None] * both)
        return Moments(self.weight, self.mean * both, scatter, self.rounding * factors, self.eps)

    def shift(self) -> Array | None:
        """The features' mean, or `None` if it is so near zero that products need no centring."""
        return self.mean[: self.scatter.shape[0]] if self.is_off_centre() else None

    def is_off_centre(self) -> Array:
        """Whether some feature's mean lies more than three deviations from zero."""
        xp, mean = namespace_of(self.mean), self.mean[: self.scatter.shape[0]]
        return xp.any(_is_off_centre(xp, mean, self.squares, self.weight))

    def diagonal(self) -> "Moments":
        """The same without the products between columns."""
        return Moments(self.weight, self.mean, self.squares, self.rounding, self.eps)

    @property
    def squares(self) -> Array:
        """Each feature's sum of squared deviations."""
        return _diagonal(namespace_of(self.mean), self.scatter)

    def noise(self, norms: Array, cutoff: Cutoff) -> Array:
        """For columns of these lengths, the length of a change to each that counts as rounding.

        A direction that is no longer than that is not in the data.
        """
        xp, n = namespace_of(self.mean), self.rounding.shape[0]
        share = _COARSE_CUTOFF if cutoff is Cutoff.COARSE else _RANK_CUTOFF
        most = _MOST_ROUNDING if cutoff is Cutoff.ROUNDED else 0.0
        return _noise(xp, norms, self.mean[:n], self.rounding, self.weight**0.5, share, most)

    def is_too_far_for_float32(self) -> bool:
        """Whether float32 would blur a mean beside its column's spread, or overflow a square."""
        xp, squares = namespace_of(self.mean), self.squares
        blur = (xp.eps(xp.float32) / 2 * self.mean[: squares.shape[0]]) ** 2 * self.weight
        is_blurred = (squares > self.weight * self.rounding**2) & (blur > 1e-8 * squares)
        return bool(xp.any(is_blurred | (squares > 1e38 * self.weight)))

    def is_conditioned(self, limit: float) -> bool:
        """Whether solving with the varying features magnifies rounding less than `limit` times."""
        xp = namespace_of(self.mean)
        scale, correlation = correlations(xp, self.scatter[:, : self.scatter.shape[0]])
        # The entries' rounding errors are independent, so in a long row they add up in squares.
        sums, lengths = xp.sum(xp.abs(correlation), axis=1), xp.vecdot(correlation, correlation)
        norms = xp.max(sums), xp.max(lengths)
        floors = _floors(xp, *norms, limit, self.rounding, self.weight**0.5, scale)
        return xp.cholesky(xp.add_diagonal(correlation, -floors)) is not None


@elementwise
def _is_off_centre(xp: Namespace, mean: Array, squares: Array, weight: float) -> Array:
    return mean * mean * weight > 9 * squares


@elementwise
def _noise(
    xp: Namespace,
    norms: Array,
    mean: Array,
    rounding: Array,
    root_weight: float,
    share: float,
    most: float,
) -> Array:
    stored = xp.hypot(norms, root_weight * mean)
    noise = xp.maximum(share * norms, 2 * xp.eps(xp.double) * stored) + 1e-150
    return xp.maximum(noise, xp.minimum(rounding * root_weight, most * norms))


@elementwise
def _floors(
    xp: Namespace,
    row_sum: Array,
    row_square: Array,
    limit: float,
    rounding: Array,
    root_weight: float,
    scale: Array,
) -> Array:
    """What a correlation matrix must exceed: its norm over `limit`, and the values' rounding."""
    noise = xp.minimum(rounding * root_weight / scale, _MOST_ROUNDING)
    return xp.minimum(row_sum, 3 * xp.sqrt(row_square)) / limit + noise * noise


def padded_factors(factors: Array, mean: Array) -> Array:
    """With a 1 for each target that follows the features in `mean`."""
    xp = namespace_of(mean)
    return xp.concat([factors, xp.ones(mean.shape[0] - factors.shape[0], dtype=xp.double)])


def pooled(weight: float, mean: Array, more: float, its_mean: Array) -> tuple[float, Array, Array]:
    """Two groups' total weight and mean, and the vector whose square their distance adds."""
    total = weight + more
    gap = its_mean - mean
    return total, mean + gap * (more / total), gap * (weight * (more / total)) ** 0.5


def correlations(xp: Namespace, scatter: Array) -> tuple[Array, Array]:
    """`scale` and C with `scatter = scale[:, None] * C * scale`; both are 1 for constants."""
    scale, unscale, constant = _scales(xp, xp.linalg.diagonal(scatter))
    return scale, xp.add_diagonal(
        scaled_both_ways(xp, scatter, unscale[:, None], unscale), constant
    )


@elementwise
def _scales(xp: Namespace, squares: Array) -> tuple[Array, Array, Array]:
    constant = xp.astype(squares == 0, squares.dtype)
    scale = xp.sqrt(squares + constant)
    return scale, 1 / scale, constant


@elementwise
def scaled_both_ways(xp: Namespace, matrix: Array, left: Array, right: Array) -> Array:
    """The matrix times a column and times a row, with only one new array."""
    scaled = matrix * left
    scaled *= right
    return scaled


def require_square(xp: Namespace, n: int, alternative: str = "use fewer features") -> None:
    """Refuse a problem whose few n × n working matrices could never fit."""
    xp.require_memory(4 * 8 * n * n, f"Working with {n:,} × {n:,} matrices", alternative)


def moments(rows: Rows, *, diagonal: bool = False, seen: Quantiles | None = None) -> Moments:
    """The moments of `rows`, in one pass unless the data turns out to need another.

    `seen` is their `quantiles`, if those are known.
    """
    xp, n = rows.xp, rows.n_features
    if not diagonal:
        require_square(xp, n)
    if rows.nbytes <= speed.FREE_FLOAT64_BYTES and rows.uses_float32:
        rows = rows.in_float64()
    if (
        rows.nbytes <= speed.FREE_FLOAT64_BYTES
        and rows.is_dense
        and rows.is_local
        and not is_float32(rows.X)
    ):
        shift = rows.mean()
    else:
        seen = seen or quantiles(rows)
        shift = seen.offset(xp, 1.0)
    for retries_left in (2, 1, 0):
        offset, scatter = _moments_about(rows.but(shift=shift), diagonal)
        mean = offset if shift is None else xp.concat([offset[:n] + shift, offset[n:]])
        variance = _diagonal(xp, scatter) / rows.total_weight
        if seen and rows.uses_float32:
            sound = _is_sound_in_float32(xp, offset[:n], variance, seen.spread)
        else:
            sound = _is_sound(xp, offset[:n], variance)
        if xp.all(sound):
            break
        if not rows.uses_float32:
            rows.require_finite(variance)
        if not retries_left:
            break
        rows, shift = rows.in_float64(), mean[:n] if xp.all_finite(mean) else None
    if not retries_left:  # Still no spread to set the offset against: the column is constant.
        varies = xp.astype(sound, xp.double)
        variance = variance * varies
        columns = xp.concat([varies, xp.ones(mean.shape[0] - n, dtype=xp.double)])
        scatter = scatter * (varies if diagonal else varies[:, None] * columns)
    if seen and is_float32(rows.X):
        rounding = _single_rounding(xp, mean[:n], variance, seen.median, seen.spread, seen.is_whole)
    else:
        rounding = _double_rounding(xp, mean[:n], variance)
    return Moments(rows.total_weight, mean, scatter, rounding, xp.eps(rows.dtype))


@elementwise
def _is_sound(xp: Namespace, offset: Array, variance: Array) -> Array:
    """A shift far from the mean cancels digits."""
    return (offset * offset <= 4 * variance) & (variance < math.inf)


@elementwise
def _is_sound_in_float32(xp: Namespace, offset: Array, variance: Array, spread: Array) -> Array:
    """Its squares also overflow and underflow."""
    is_in_range = (variance < 1e30) & ((variance > 1e-30) | (spread == 0))
    return (offset * offset <= 4 * variance) & is_in_range


@elementwise
def _double_rounding(xp: Namespace, mean: Array, variance: Array) -> Array:
    """Half a unit in the last place of a typical value."""
    return xp.eps(xp.double) / 2 * xp.sqrt(variance + mean * mean)


@elementwise
def _single_rounding(
    xp: Namespace, mean: Array, variance: Array, median: Array, spread: Array, is_whole: Array
) -> Array:
    # A wild row is rounded coarsely, but that says nothing about the other rows.
    size = xp.minimum(xp.sqrt(variance + mean * mean), 30 * (xp.abs(median) + spread))
    rounding = xp.eps(xp.float32) / 2 * size
    # Whole numbers a few floats apart, such as dates, are either exact or say nothing at all.
    is_exact = is_whole & ((size < 2**24) | (rounding > 0.01 * xp.sqrt(variance)))
    return xp.where(is_exact, 0.0, rounding)


def precise_moments(rows: Rows, first: Moments | None = None) -> Moments:
    """Full moments whose weakest direction is sound: float32 is repeated in float64 if need be."""
    xp = rows.xp
    found = first or moments(rows)
    if found.eps > xp.eps(xp.double) and not found.is_conditioned(SINGLE_CONDITION):
        return moments(rows.in_float64())
    return found


def centred_targets(rows: Rows) -> tuple[Rows, Array]:
    """The rows with each target's mean taken off, before a cast could lose it, and those means."""
    level = rows.targets().mean()
    return rows.but(y_shift=level), level


def _moments_about(rows: Rows, diagonal: bool) -> tuple[Array, Array]:
    """The mean, as seen from the rows' shift, and the scatter."""
    xp, n, weight = rows.xp, rows.n_features, rows.total_weight
    level = None
    if rows.y is not None:
        rows, level = centred_targets(rows)
    is_copied = diagonal or rows.weight is not None or rows.uses_float32
    scratch = rows.row_size if is_copied else rows.row_size // 2
    # A block's n × n product must be merged, so it should have many more rows than that.
    at_least = 1 if diagonal else min(8 * n, max(rows.n_rows // 32, speed.GRAM_BLOCK_ROWS))
    sums = rows.sum(partial(_block_sums, xp, diagonal), scratch=scratch, at_least=at_least)
    offset = sums[0] / weight
    if diagonal:
        return offset, sums[1] - sums[0] * offset
    scatter = _less_product(xp, sums[1], sums[0][:, None], offset)
    if level is None:
        return offset, scatter
    y_offset = sums[3] / weight
    cross = _less_product(xp, sums[2], sums[0][:, None], y_offset)
    return xp.concat([offset, level + y_offset]), xp.concat([scatter, cross], axis=1)


@elementwise
def _less_product(xp: Namespace, total: Array, a: Array, b: Array) -> Array:
    product = -a * b
    product += total
    return product


def _block_sums(xp: Namespace, diagonal: bool, block: Block) -> tuple[Array, ...]:
    """Σwx and Σwxxᵀ, then Σwxyᵀ and Σwy if there are targets."""
    X, y, weight = block.X, block.y, block.weight
    total = partial(block.total, xp)
    if diagonal:
        sums = [total(X), total(X * X)]
    else:
        scaled = X if weight is None else X * xp.sqrt(weight)[:, None]
        sums = [total(X), xp.gram(scaled)]
    if y is not None:
        sums += [xp.matmul(X.T, block.weighted(y)), total(y)]
    return tuple(xp.cast(part, xp.double) for part in sums)


def _diagonal(xp: Namespace, scatter: Array) -> Array:
    return scatter if scatter.ndim == 1 else xp.linalg.diagonal(scatter)
