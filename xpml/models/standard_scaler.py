"""Scaling each column to mean 0 and variance 1."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from xpml.backend import Array, Namespace, elementwise, move
from xpml.base.saving import declare_features
from xpml.base.transformer import Transformer
from xpml.data import Block, Rows, settings
from xpml.files.fields import Fields
from xpml.linalg.moments import Moments, moments


@elementwise
def _scaled(xp: Namespace, X: Array, mean: Array, scale: Array) -> Array:
    centred = X - mean
    centred /= scale
    return centred


@elementwise
def _unscaled(xp: Namespace, Z: Array, mean: Array, scale: Array) -> Array:
    X = Z * scale
    X += mean
    return X


class StandardScaler(Transformer):
    """Turns each column x into (x − mean) / deviation. A constant column becomes 0.

    Args:
        ddof: The variance divides by m − ddof.
        with_mean: Whether to subtract the mean.
        with_std: Whether to divide by the deviation.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        mean_: Each column's mean, (n,).
        var_: Its variance.
        scale_: What it is divided by: its deviation, or 1 if it is constant.
        n_samples_seen_: The total weight of the rows.

    Example:
        >>> import xpml
        >>> xpml.StandardScaler().fit_transform([[10, 7], [30, 7]]).tolist()
        [[-1.0, 0.0], [1.0, 0.0]]
    """

    _anchor = "mean_"
    ddof: float
    with_mean: bool
    with_std: bool

    def __init__(
        self,
        ddof: float = 0,
        *,
        with_mean: bool = True,
        with_std: bool = True,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        n = declare_features(fitted)
        fitted["mean", "mean_"].floats(n)
        fitted["var", "var_"].floats(n)
        fitted["scale", "scale_"].floats(n)
        fitted["n_samples_seen", "n_samples_seen_"].positive()
        resuming["count", "_count_"].positive()
        resuming["moments", "_summary_"].record(Moments, n, 0, True)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measure the columns of X, of shape (m, n). y is ignored."""
        with self._fitting(X, sample_weight) as rows:
            self._count_ = rows.count
            self._keep(moments(rows, diagonal=True), rows)
            settings.require_freedom(self._count_, self.ddof)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The result is exactly that of `fit` on all the rows so far."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            earlier, batch = self._last_summary(), moments(rows, diagonal=True)
            self._count_ = getattr(self, "_count_", 0) + rows.count
            self._keep(batch if earlier is None else earlier + batch, rows)
        return self

    def _keep(self, summary: Moments, rows: Rows) -> None:
        xp, share = rows.xp, settings.per_freedom(summary.weight, self._count_, self.ddof)
        rows = self._kept_as(rows, rows.uses_float32 and summary.is_too_far_for_float32())
        variance = summary.scatter * share
        varies = xp.sqrt(summary.scatter / summary.weight) > summary.rounding
        varies = varies & (variance > 0) & settings.flag("with_std", self.with_std)
        settings.flag("with_mean", self.with_mean)
        self.mean_, self.var_ = xp.cast(summary.mean, rows.dtype), xp.cast(variance, rows.dtype)
        self.scale_ = xp.cast(xp.where(varies, xp.sqrt(variance), 1.0), rows.dtype)
        self.n_samples_seen_, self._summary_ = summary.weight, summary

    def transform(self, X: Any, *, out: Any = None) -> Array:
        """The standardised X, of the same shape; in `out` if given."""
        self._require_fitted()
        return self._transformed(X, partial(self._placed, _scaled), self.n_features_in_, out=out)

    def inverse_transform(self, X: Any, *, out: Any = None) -> Array:
        """Standardised rows in their original units; in `out` if given."""
        table = self._transformed_table(X)
        return self._map_rows(table, partial(self._placed, _unscaled), self.n_features_in_, out=out)

    def _placed(self, formula: Callable[..., Array], rows: Rows) -> Callable[[Block], Array]:
        xp = rows.xp
        mean, scale = (xp.cast(move(v, xp), rows.dtype) for v in (self.mean_, self.scale_))
        mean = mean if self.with_mean else xp.zeros_like(mean)
        return lambda block: rows.checked(formula(xp, block.X, mean, scale))

    def _output_names(self, inputs: list[str]) -> list[str]:
        return inputs
