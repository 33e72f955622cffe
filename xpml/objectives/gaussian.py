"""A Gaussian's log density and Mahalanobis distances, finite even for a singular covariance."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from xpml.backend import Array, DType, Namespace, elementwise, namespace_of
from xpml.files.fields import Fields
from xpml.linalg.moments import SINGLE_CONDITION, Moments, correlations

_REGULAR_CONDITION = 1e9  # Up to here a covariance is used exactly as it is.
_LEAST_CORRELATION = 1e-12  # Times n, it outweighs float64's rounding of the matrix.
_LEAST_REMAINDER = 1e-9  # It keeps the distance of a row that alone spans a direction finite.


@elementwise
def _standard_squares(xp: Namespace, X: Array, mean: Array, unscale: Array) -> Array:
    z = X - mean
    z *= unscale
    z *= z
    return z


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
                    noise = xp.minimum(summary.rounding / scale, 1e-3) * kept
                    correlation = correlation + xp.diag(n * _LEAST_CORRELATION + noise * noise)
            triangle = xp.linalg.cholesky(correlation)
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
            return lambda X: xp.sum(squares(X), axis=1)
        upper = self.whitening / self.scale[:, None]
        shift = xp.cast(xp.cast(self.mean, dtype), xp.double) * float(self.is_off_centre)
        upper, offset = xp.cast(upper, dtype), xp.cast(xp.matmul(self.mean - shift, upper), dtype)
        if not self.is_off_centre:
            return lambda X: xp.squared_lengths(X, upper, offset)
        return lambda X: xp.squared_lengths(xp.subtract_as(X, shift, dtype), upper, offset)

    def _squares(self, dtype: DType) -> Callable[[Array], Array]:
        xp = namespace_of(self.mean)
        mean, unscale = xp.cast(self.mean, dtype), xp.cast(1 / self.scale, dtype)
        return lambda X: _standard_squares(xp, X, mean, unscale)

    def left_out_distances(self, dtype: DType) -> Callable[[Array, Array], tuple[Array, Array]]:
        """From fitted rows and a weight for each, to its distance from a fit without that weight.

        By Sherman and Morrison, taking weight u out of m turns d into m d / (m − u − u d). With a
        diagonal covariance that holds for each feature. The second result is the weight at which
        the distance would be infinite, as nothing else spans that direction.
        """
        xp, m = namespace_of(self.mean), self.weight
        terms = self._squares(dtype) if self.whitening is None else self.distances(dtype)

        def left_out(X: Array, weight: Array) -> tuple[Array, Array]:
            d = xp.cast(xp.reshape(terms(X), (X.shape[0], -1)), xp.double)
            u = weight[:, None] / m
            distances = xp.sum(d / xp.maximum(1 - u - u * d, _LEAST_REMAINDER), axis=1)
            return distances, m / (1 + xp.max(d, axis=1))

        return left_out

    def contributions(self, dtype: DType) -> Callable[[Array], Array]:
        """From a block of X to each feature's part of each row's squared distance."""
        if self.whitening is None:
            return self._squares(dtype)
        # Of all whitenings, the symmetric one keeps each output closest to its own feature.
        xp = namespace_of(self.mean)
        left, sizes, _ = xp.linalg.svd(self.whitening)
        root = xp.cast(xp.matmul(left * sizes, left.T) / self.scale[:, None], dtype)
        return lambda X: xp.matmul(xp.subtract_as(X, self.mean, dtype), root) ** 2
