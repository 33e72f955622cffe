"""A Gaussian's log density and Mahalanobis distances, finite even for a singular covariance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xpml.backend import Array, DType, Namespace, elementwise, namespace_of
from xpml.backend.matrices import minus, squared_lengths, written_out
from xpml.backend.sparse import SparseMatrix, lowered
from xpml.files.fields import Fields
from xpml.linalg.moments import SINGLE_CONDITION, Moments, correlations

_REGULAR_CONDITION = 1e9  # Up to here a covariance is used exactly as it is.
_LEAST_CORRELATION = 1e-12  # Times n, it outweighs float64's rounding of the matrix.
_MOST_NOISE = 3e-3  # Of a column's deviation. Values that are coarser may still be exact.
_LEAST_REMAINDER = 1e-9  # It keeps the distance of a row that alone spans a direction finite.


@elementwise
def _standard_squares(xp: Namespace, X: Array, mean: Array, unscale: Array) -> Array:
    z = X - mean
    z *= unscale
    z *= z
    return z


class _SparseTerms(NamedTuple):
    """The squared standard scores of sparse rows."""

    filled: Array  # (rows, the few columns that are mostly stored)
    rows: Array  # The row of each other stored value,
    stored: Array  # and its square.
    zeros: Array  # Each row's sum over what is left, where no square is above 1.

    def total(self) -> Array:
        xp = namespace_of(self.zeros)
        by_row = xp.bincount(self.rows, self.stored, self.zeros.shape[0])
        return xp.sum(self.filled, axis=1) + by_row + self.zeros

    def largest(self) -> Array:
        """Each row's largest square, or 1."""
        xp, ones = namespace_of(self.zeros), 0 * self.zeros + 1
        of_filled = xp.max(xp.concat([self.filled, ones[:, None]], axis=1), axis=1)
        return -lowered(xp, -of_filled, self.rows, -self.stored)


def _without(xp: Namespace, d: Array, share: Array) -> Array:
    """A squared distance, from a fit without this share of the weight at the row."""
    return d / xp.maximum(1 - share - share * d, _LEAST_REMAINDER)


@dataclass(frozen=True)
class Gaussian:
    """(x − mean) / scale @ whitening is standard normal. `whitening` is `None` if diagonal."""

    weight: float
    mean: Array
    scale: Array
    whitening: Array | None  # Upper triangular.
    log_peak: float
    is_off_centre: bool
    needs_float64: bool

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        fields["weight"].positive()
        fields["mean"].floats(n)
        fields["scale"].floats(n)
        fields.nullable("whitening").floats(n, n)
        fields["log_peak"].number()
        fields["is_off_centre"].flag()
        fields["needs_float64"].flag()

    @classmethod
    def of(cls, summary: Moments) -> "Gaussian":
        """The maximum-likelihood fit, with a floor under every direction that has no spread.

        Ignoring such directions would make a point far off the data's subspace look normal.
        """
        xp, n = namespace_of(summary.mean), summary.mean.shape[0]
        deviation = xp.sqrt(summary.squares / summary.weight)
        varies = deviation > summary.rounding
        least = xp.where(summary.mean == 0, 1e-9, 2e-7 * xp.abs(summary.mean))
        scale = xp.where(varies, deviation, least)
        log_peak = -float(xp.sum(xp.log(scale))) - n / 2 * math.log(2 * math.pi)
        whitening, needs_float64 = None, bool(xp.min(scale) < 1e-18 or xp.max(scale) > 1e18)
        needs_float64 = needs_float64 or summary.is_too_far_for_float32()
        if summary.scatter.ndim == 2:
            kept = xp.astype(varies, xp.double)
            _, correlation = correlations(xp, summary.scatter * kept[:, None] * kept)
            if not summary.is_conditioned(SINGLE_CONDITION):
                needs_float64 = True
                if not summary.is_conditioned(_REGULAR_CONDITION):
                    # The same rows may come again in float32, whose rounding leaves the subspace.
                    single = 2 * xp.eps(xp.float32) * (xp.abs(summary.mean) + 2 * scale)
                    noise = (
                        xp.minimum(xp.maximum(summary.rounding, single) / scale, _MOST_NOISE) * kept
                    )
                    xp.add_diagonal(correlation, n * _LEAST_CORRELATION + noise * noise)
            triangle = _damped_cholesky(xp, correlation)
            log_peak -= float(xp.sum(xp.log(xp.linalg.diagonal(triangle))))
            whitening = xp.triu(xp.invert_triangle(triangle).T)
        is_off_centre = bool(xp.any(xp.abs(summary.mean) > 3 * scale))
        weight, mean = summary.weight, summary.mean
        return cls(weight, mean, scale, whitening, log_peak, is_off_centre, needs_float64)

    def inflation(self, count: float) -> float:
        """How much further a fresh row lies from a fit of so many rows than from the truth."""
        estimated = 1 if self.whitening is None else self.mean.shape[0]
        return count / max(count - estimated - 2, 1)

    def distances(self, dtype: DType) -> Callable[[Array], Array]:
        """The function from a block of X to its squared Mahalanobis distances."""
        xp = namespace_of(self.mean)
        if self.whitening is None:
            squares = self._squares(dtype)
            return lambda X: (
                self._sparse_terms(X).total()
                if isinstance(X, SparseMatrix)
                else xp.sum(squares(X), axis=1)
            )
        upper = self.whitening / self.scale[:, None]
        shift = xp.cast(xp.cast(self.mean, dtype), xp.double) * float(self.is_off_centre)
        upper, offset = xp.cast(upper, dtype), xp.cast(xp.matmul(self.mean - shift, upper), dtype)
        if not self.is_off_centre:
            return lambda X: squared_lengths(xp, X, upper, offset)
        return lambda X: squared_lengths(xp, minus(xp, X, shift, dtype), upper, offset)

    mahalanobis = distances

    def _squares(self, dtype: DType) -> Callable[[Array], Array]:
        xp = namespace_of(self.mean)
        mean, unscale = xp.cast(self.mean, dtype), xp.cast(1 / self.scale, dtype)
        return lambda X: _standard_squares(xp, written_out(X), mean, unscale)

    def _sparse_terms(self, X: SparseMatrix, share: Array = None) -> _SparseTerms:
        """With a `share` of the weight for each row, the zeros' terms are of a fit without that."""
        xp, at_zero = X.xp, (self.mean / self.scale) ** 2
        is_filled = at_zero > 1  # Mostly not 0, so these are few, and their zeros are far out.
        filled = xp.nonzero(is_filled)[0]
        dense = xp.zeros((X.shape[0], 0))
        if filled.shape[0]:
            dense = (X.take_columns(filled).written_out() - self.mean[filled]) / self.scale[filled]
        rows, columns, values = X.entries()
        is_rest = ~is_filled[columns]
        rows, columns, values = rows[is_rest], columns[is_rest], values[is_rest]
        stored = ((values - self.mean[columns]) / self.scale[columns]) ** 2

        def over_zeros(terms: Array) -> Array:
            total = xp.sum(terms[~is_filled]) - xp.bincount(rows, terms[columns], X.shape[0])
            return xp.maximum(total, 0.0)

        if share is None:
            return _SparseTerms(dense * dense, rows, stored, over_zeros(at_zero))
        # Such small terms are all but linear in the share, so two sums serve for every row.
        least, most = xp.min(share), xp.max(share)
        low, high = (over_zeros(_without(xp, at_zero, end)) for end in (least, most))
        zeros = low + (high - low) * (share - least) / (most - least + 1e-300)
        return _SparseTerms(dense * dense, rows, stored, zeros)

    def left_out_distances(self, dtype: DType) -> Callable[[Array, Array], tuple[Array, Array]]:
        """From fitted rows and a weight for each, to its distance from a fit without that weight.

        By Sherman and Morrison, taking weight u out of m turns d into m d / (m − u − u d). With a
        diagonal covariance that holds for each feature. The second result is the weight at which
        the distance would be infinite, as nothing else spans that direction.
        """
        xp, m = namespace_of(self.mean), self.weight
        terms = self._squares(dtype) if self.whitening is None else self.distances(dtype)

        def left_out(X: Array, weight: Array) -> tuple[Array, Array]:
            u = weight / m
            if self.whitening is None and isinstance(X, SparseMatrix):
                found = self._sparse_terms(X, u)
                fresh = found._replace(
                    filled=_without(xp, found.filled, u[:, None]),
                    stored=_without(xp, found.stored, u[found.rows]),
                )
                return fresh.total(), m / (1 + found.largest())
            d = xp.cast(xp.reshape(terms(X), (X.shape[0], -1)), xp.double)
            return xp.sum(_without(xp, d, u[:, None]), axis=1), m / (1 + xp.max(d, axis=1))

        return left_out

    def contributions(self, dtype: DType) -> Callable[[Array], Array]:
        """From a block of X to each feature's part of each row's squared distance."""
        if self.whitening is None:
            return self._squares(dtype)
        # Of all whitenings, the symmetric one keeps each output closest to its own feature.
        xp = namespace_of(self.mean)
        left, sizes, _ = xp.linalg.svd(self.whitening)
        root = xp.cast(xp.matmul(left * sizes, left.T) / self.scale[:, None], dtype)
        return lambda X: xp.matmul(minus(xp, X, self.mean, dtype), root) ** 2


def _damped_cholesky(xp: Namespace, correlation: Array) -> Array:
    """A scatter whose sums have cancelled can be indefinite by more than the usual floor."""
    for power in range(1, 14):
        if (triangle := xp.cholesky(correlation)) is not None:
            return triangle
        xp.add_diagonal(correlation, correlation.shape[0] * _LEAST_CORRELATION * 10**power)
    raise ArithmeticError("The covariance has no Cholesky factor, however it is damped.")
