"""Principal component analysis."""

import numbers
from collections.abc import Callable
from typing import Any, Self

from xpml.backend import Array, Namespace, elementwise, move, namespace_of
from xpml.backend.matrices import minus, written_out
from xpml.backend.random import check_seed
from xpml.base.saving import declare_features
from xpml.base.transformer import Transformer
from xpml.data import Block, Rows, settings
from xpml.data.tables import is_sparse
from xpml.files.fields import Fields
from xpml.linalg.moments import Cutoff
from xpml.linalg.principal_axes import Axes, axes_of, principal_axes
from xpml.linalg.square_roots import declare_summary, extended

_REAL = 64  # An axis with this many times the variance of its columns' rounding is in the data.
_CANCELLING = 1e4  # A difference of fewer roundings has under four digits.
_BLUR = 1e-3  # The share of an output's deviation that float32's rounding may come to.


class PCA(Transformer):
    """Projects rows on U, the leading eigenvectors of their covariance: Z = (X − mean) U.

    Args:
        n_components: How many to keep; or the share of the variance to keep, as a float up to 1.
            By default all of them, which is the lesser of the rows and the features.
        whiten: Whether to scale each output to variance 1. One without variance gives 0.
        ddof: Variances divide by m − ddof.
        random_state: The seed of the iterative method, whose result hardly depends on it.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        components_: Uᵀ, of shape (n_components_, n), with each row's largest entry positive.
        explained_variance_: The variance along each component.
        explained_variance_ratio_: Its share of the total.
        mean_: The mean row, (n,).
        method_: The route that gave the result, such as "covariance".

    Example:
        >>> import xpml
        >>> pca = xpml.PCA(1).fit([[0, 0], [3, 4], [6, 8]])
        >>> pca.components_.round(6).tolist(), pca.transform([[9, 12]]).round(6).tolist()
        ([[0.6, 0.8]], [[10.0]])
    """

    _anchor = "components_"
    _takes_sparse = True
    n_components: float | None
    whiten: bool
    ddof: float
    random_state: Any

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        ddof: float = 1,
        random_state: Any = 0,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        n = declare_features(fitted)
        k = fitted["n_components", "n_components_"].whole(1, n)
        fitted["components", "components_"].finite(k, n)
        fitted["mean", "mean_"].finite(n)
        fitted["explained_variance", "explained_variance_"].floats(k)
        fitted["explained_variance_ratio", "explained_variance_ratio_"].floats(k)
        fitted["output_scale", "_spread_"].floats(k)
        fitted["is_off_centre", "_is_off_centre_"].flag()
        fitted["method", "method_"].text()
        resuming["count", "_count_"].positive()
        declare_summary(resuming, "_summary_", n, 0)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components of X, of shape (m, n). A weight of 2 is a row twice; y is ignored."""
        with self._fitting(X, sample_weight) as rows:
            self._count_ = rows.count
            settings.require_freedom(self._count_, self.ddof)
            most = min(int(self._count_), rows.n_features)
            axes, self._summary_ = principal_axes(rows, self._wanted(most, most), self.random_state)
            self._keep(axes, rows)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The result is exactly that of `fit` on all the rows so far."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            summary = self._summary_ = extended(self._last_summary(), rows)
            self._count_ = getattr(self, "_count_", 0) + rows.count
            wanted = self._wanted(min(int(self._count_), rows.n_features), rows.n_features)
            self._keep(axes_of(summary, wanted), rows)
        return self

    def _wanted(self, everything: int, most: int) -> float:
        """A whole number of components, or a share below 1."""
        check_seed(self.random_state)
        if self.n_components is None:
            return everything
        if not isinstance(self.n_components, numbers.Integral):
            return min(settings.number("n_components", self.n_components, 0, 1, "(]"), 1 - 1e-16)
        if settings.integer("n_components", self.n_components) > most:
            raise ValueError(
                f"n_components={self.n_components} is more than the {most} that X has, which is "
                f"the lesser of its rows and its {self.n_features_in_} feature(s): ask for fewer."
            )
        return self.n_components

    def _keep(self, axes: Axes, rows: Rows) -> None:
        xp, (vectors, squares, columns, self.method_) = rows.xp, axes
        flags = [columns.is_off_centre(), *([_needs_float64(axes)] if rows.uses_float32 else [])]
        self._is_off_centre_, *needs_float64 = map(bool, xp.scalars(*flags))
        rows = self._kept_as(rows, any(needs_float64))
        factor = settings.per_freedom(columns.weight, self._count_, self.ddof)
        variance, ratio = _explained(xp, squares, factor, xp.sum(columns.scatter))
        self.components_ = xp.cast(vectors, rows.dtype)
        self.mean_ = xp.cast(columns.mean, rows.dtype)
        self.explained_variance_ = xp.cast(variance, rows.dtype)
        self.explained_variance_ratio_ = xp.cast(ratio, rows.dtype)
        self.n_components_ = vectors.shape[0]
        self._spread_ = xp.ones_like(variance)
        if settings.flag("whiten", self.whiten):
            is_real = squares > _REAL * xp.matmul(vectors**2, _noise(axes))
            self._spread_ = xp.where(is_real, xp.sqrt(variance), 0.0)

    def transform(self, X: Any, *, out: Any = None) -> Array:
        """X, of shape (m, n), on the components: (m, n_components_); in `out` if given."""

        def prepare(rows: Rows) -> Callable[[Block], Array]:
            xp, (components, mean, spread) = rows.xp, self._placed(rows)
            U = xp.where(spread > 0, components.T / spread, 0.0)
            if self._is_off_centre_:
                return lambda b: rows.checked(xp.matmul(minus(xp, b.X, mean, rows.dtype), U))
            origin = xp.matmul(mean, U)  # Near the origin, centring afterwards saves a copy.
            return lambda block: rows.checked(xp.matmul(block.X, U) - origin)

        self._require_fitted()
        return self._transformed(X, prepare, *self._workspace(self._is_off_centre_, X), out=out)

    def inverse_transform(self, X: Any, *, out: Any = None) -> Array:
        """The points, of shape (m, n), that have the coordinates X of shape (m, n_components_)."""

        def prepare(rows: Rows) -> Callable[[Block], Array]:
            components, mean, spread = self._placed(rows)
            # With a column of ones the product adds the mean, which saves a pass over the result.
            xp, back = rows.xp, rows.xp.concat([components * spread[:, None], mean[None, :]])

            def points(block: Block) -> Array:
                ones = xp.ones((block.X.shape[0], 1), dtype=rows.dtype)
                Z = xp.concat([written_out(rows.checked(block.X)), ones], axis=1)
                return xp.matmul(Z, back)

            return points

        return self._map_rows(self._transformed_table(X), prepare, *self._workspace(1), out=out)

    def reconstruction_error(self, X: Any) -> Array:
        """Each row's squared distance from its projection on the components, of shape (m,)."""

        def prepare(rows: Rows) -> Callable[[Block], Array]:
            xp, (components, mean, _) = rows.xp, self._placed(rows)

            def error(block: Block) -> Array:
                rest = written_out(minus(xp, block.X, mean, rows.dtype))
                rest -= xp.matmul(xp.matmul(rest, components.T), components)
                return rows.checked(xp.vecdot(rest, rest))

            def by_pythagoras(block: Block) -> Array:
                X = minus(xp, block.X, mean, rows.dtype)
                whole, Z = xp.matmul(X * X, xp.ones_like(mean)), xp.matmul(X, components.T)
                errors = rows.checked(whole - xp.vecdot(Z, Z))
                # Where that cancels, the rows are written out after all.
                close = xp.nonzero(errors < _CANCELLING * xp.eps(rows.dtype) * whole)[0]
                for start in range(0, close.shape[0], size := (1 << 19) // mean.shape[0] + 1):
                    some = close[start : start + size]
                    errors[some] = error(block._replace(X=xp.take(block.X, some, axis=0)))
                return errors

            return error if rows.is_dense else by_pythagoras

        self._require_fitted()
        return self._map_rows(X, prepare, *self._workspace(2, X))

    def _placed(self, rows: Rows) -> list[Array]:
        fitted = self.components_, self.mean_, self._spread_
        return [rows.xp.cast(move(array, rows.xp), rows.dtype) for array in fitted]

    def _workspace(self, copies: int, X: Any = None) -> tuple[int, int]:
        """A row's temporary floats, with so many copies of it, and the fewest rows in a block."""
        k, n = self.n_components_, self.n_features_in_
        if is_sparse(X):  # A block has vectors of n values to prepare, and should outweigh them.
            return 2 * k, n
        return copies * n + 2 * k, min(4 * k, 256)

    def _output_names(self, inputs: list[str]) -> list[str]:
        return [f"pca{j}" for j in range(self.n_components_)]


def _noise(axes: Axes) -> Array:
    """The scatter that the rounding of each column can give it."""
    xp, columns = namespace_of(axes.squares), axes.columns
    return columns.noise(xp.sqrt(columns.squares), Cutoff.ROUNDED) ** 2


def _needs_float64(axes: Axes) -> Array:
    """Whether in float32, the columns' offsets or their cancelling would blur some real output."""
    xp, columns, shares = namespace_of(axes.squares), axes.columns, axes.vectors**2
    terms = xp.matmul(shares, _about_zero(xp, columns.squares, columns.mean, columns.weight))
    noise = xp.matmul(shares, _noise(axes))
    return xp.any(_is_blurred(xp, axes.squares, terms, noise, columns.weight))


@elementwise
def _explained(xp: Namespace, squares: Array, factor: float, total: Array) -> tuple[Array, Array]:
    return squares * factor, squares / xp.maximum(total, 1e-300)


@elementwise
def _about_zero(xp: Namespace, squares: Array, mean: Array, weight: float) -> Array:
    return squares + weight * mean * mean


@elementwise
def _is_blurred(xp: Namespace, squares: Array, terms: Array, noise: Array, weight: float) -> Array:
    is_blurred = (xp.eps(xp.float32) ** 2 * terms > _BLUR**2 * squares) & (squares > _REAL * noise)
    return is_blurred | (squares > 1e38 * weight)  # Such a variance overflows float32.
