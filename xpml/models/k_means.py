"""K-means clustering."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from xpml.backend import HOST, Array, Namespace, move
from xpml.backend.matrices import minus
from xpml.backend.random import generator
from xpml.base.saving import declare_features
from xpml.base.transformer import Transformer
from xpml.data import Block, Rows, settings
from xpml.data.arrays import is_float32, require_finite
from xpml.data.native import column_names
from xpml.data.tables import read_table
from xpml.exceptions import ConvergenceWarning, warn
from xpml.files.fields import Fields
from xpml.files.header import Contents
from xpml.objectives.centroids import Centroids
from xpml.solvers.clusters.fitting import about_medians, k_means
from xpml.solvers.clusters.lloyd import cluster_sums, reseeded, scratch_for

_MOST_CLUSTERS = 100_000  # A stated limit.
_USUAL_TOL, _FEW_ROWS = 1e-4, 20_000  # On so few, steps are cheap enough to go to the very end.


class KMeans(Transformer):
    """Finds k centres that minimise the inertia: Σ weight · ‖row − its nearest centre‖².

    Distances are in the columns' own units, so scale columns that differ in kind.

    Args:
        n_clusters: k.
        init: "k-means++", or the first centres, of shape (k, n).
        n_init: The starts to try on a sample of the rows. "auto" is up to 5, as they are cheap.
        max_iter: The most steps on all the rows.
        tol: The share of the inertia that a step must gain. "auto" is 1e-4, and 0 up to 20,000
            rows. The fit also ends when no row changes its cluster.
        random_state: The seed of the starts.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        cluster_centers_: The centres, (k, n).
        labels_: The cluster of each row of the last fit or batch; not kept for a Dask array.
        inertia_: That of those rows.
        n_iter_: The steps on all the rows.

    Example:
        >>> import xpml
        >>> model = xpml.KMeans(2, init=[[0], [5]]).fit([[1], [2], [8], [9]])
        >>> model.cluster_centers_.tolist(), model.predict([[7]]).tolist()
        ([[1.5], [8.5]], [1])
    """

    _kind = "clusterer"
    _anchor = "cluster_centers_"
    _takes_sparse = True
    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    tol: float | str
    random_state: Any
    _origin_: Array  # Near the rows, so that products about it do not cancel.
    _weights_: Array

    def __init__(
        self,
        n_clusters: int = 8,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        *,
        max_iter: int = 300,
        tol: float | str = "auto",
        random_state: Any = 0,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        n, centres = declare_features(fitted), fitted["centres", "cluster_centers_"]
        centres.require(k := centres.finite(None, n).shape[0], "one or more")
        fitted["origin", "_origin_"].finite(n)
        fitted.optional("labels", "labels_").indices(None, k, "int64")
        fitted["inertia", "inertia_"].number(0)
        fitted["n_iter", "n_iter_"].whole()
        fitted["converged", "converged_"].flag()
        resuming["weights", "_weights_"].finite(k)

    def _contents(self) -> Contents:
        contents = super()._contents()
        if column_names(self.init):  # A file holds no frame.
            contents.params["init"] = self._given(HOST, self._n_clusters())
        return contents

    # Fitting

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (m, n). A weight of 2 is a row twice; y is ignored."""
        with self._fitting(X, sample_weight) as rows:
            self._start(rows, is_stream=False)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to their nearest clusters, whose centres stay the means of all they were given.

        Without given centres the first call is `fit`, so it needs rows from every cluster.
        """
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            if not self.__sklearn_is_fitted__():
                if (given := self._given(rows.xp, self._n_clusters())) is None:
                    self._start(rows, is_stream=True)
                    return self
                self.cluster_centers_ = rows.xp.cast(given, rows.dtype)
                self._origin_, self.n_iter_ = about_medians(rows)[1], 0
                self._weights_ = rows.xp.zeros_like(given[:, 0])
            xp, origin = rows.xp, self._origin_
            rows = self._kept_as(rows, not is_float32(self.cluster_centers_)).but(shift=origin)
            centres = (xp.cast(self.cluster_centers_, xp.double) - origin)[None, ...]
            totals, weights, _ = cluster_sums(rows.in_float64(), centres)
            rows.require_finite(totals)
            joined = (self._weights_ + weights)[..., None]
            centres = centres + xp.where(
                joined > 0, (totals - weights[..., None] * centres) / joined, 0.0
            )
            if isinstance(self.init, str) and xp.any(joined == 0):
                centres = reseeded(
                    rows.in_float64().sample(_FEW_ROWS), centres, joined[..., 0] == 0
                )
            self.n_iter_, self.converged_ = self.n_iter_ + 1, False
            self._keep(centres, joined[0, :, 0], rows)
        return self

    def _n_clusters(self) -> int:
        if (k := settings.integer("n_clusters", self.n_clusters)) > _MOST_CLUSTERS:
            raise ValueError(f"n_clusters must be at most {_MOST_CLUSTERS}, not {k}.")
        return k

    def _start(self, rows: Rows, is_stream: bool) -> None:
        xp, k = rows.xp, self._n_clusters()
        if rows.count < k:
            raise ValueError(
                f"X has n_samples={rows.count:g} with any weight, too few for n_clusters={k}."
            )
        xp.require_memory(64 * k * rows.n_features, "The centres", "lower n_clusters")
        n_starts = settings.unless_auto(settings.integer, "n_init", self.n_init)
        tol = settings.unless_auto(settings.number, "tol", self.tol)
        tol = _USUAL_TOL * (rows.n_rows > _FEW_ROWS) if tol is None else tol
        steps, rng = settings.integer("max_iter", self.max_iter), generator(self.random_state)
        found, moved, self._origin_ = k_means(
            rows, k, self._given(xp, k), n_starts, steps, tol, rng
        )
        self.n_iter_, self.converged_ = found.n_steps, found.is_settled
        n_used = int(xp.count_nonzero(found.weights > rows.lightest / 2))
        if n_used < k and found.is_settled and not is_stream:
            message = f"X has only {n_used} distinct row(s), so {k - n_used} clusters are empty: "
            warn(message + "lower n_clusters.", ConvergenceWarning)
        self._kept_as(rows, not moved.uses_float32)
        self._keep(found.centres, found.weights[0, :], moved)

    def _given(self, xp: Namespace, k: int) -> Array | None:
        if isinstance(self.init, str):
            if self.init != "k-means++":
                raise ValueError(f"init must be 'k-means++' or the centres, not {self.init!r}.")
            return None
        centres, names = read_table(self.init, "init", self.__dict__.get("_columns_"))
        if tuple(centres.shape) != (k, self.n_features_in_):
            raise ValueError(
                f"init has shape {tuple(centres.shape)}, but must have n_clusters={k} rows of "
                f"{self.n_features_in_} features."
            )
        require_finite(centres, "init", names)
        return xp.cast(move(centres, xp), xp.double)

    def _keep(self, centres: Array, weights: Array, moved: Rows) -> None:
        xp, points = moved.xp, centres[0, ...] + self._origin_
        # Far from 0, float32 cannot hold a centre as exactly as its rows fix it.
        blur = xp.eps(xp.float32) ** 2 * xp.max(xp.vecdot(points, points))
        is_far = moved.uses_float32 and bool(blur > 1e-8 * xp.max(xp.vecdot(centres, centres)) > 0)
        if is_far:
            self._kept_as(moved, True)
        self.cluster_centers_ = xp.cast(points, xp.double if is_far else moved.dtype)
        self._weights_, labels = weights, None
        if moved.is_local:
            self.labels_ = labels = xp.empty(moved.n_rows, dtype=xp.int64)
        else:
            vars(self).pop("labels_", None)
        self.inertia_ = self._inertia(moved.but(note=labels))

    def _inertia(self, moved: Rows) -> float:
        """Also writes the rows' labels into their `note`, if they have one."""
        summarise = partial(_block_inertia, moved.xp, self._centroids(moved))
        scratch = scratch_for(self.cluster_centers_[None, ...]) + 2 * moved.row_size
        moved.require_finite(total := moved.sum(summarise, scratch=scratch, at_least=256))
        return float(total)

    def _centroids(self, rows: Rows) -> Centroids:
        xp = rows.xp
        centres = xp.cast(move(self.cluster_centers_, xp), xp.double) - move(self._origin_, xp)
        return Centroids.of(xp, centres[None, ...], rows.dtype)

    # Answering

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X, and `predict` for the same rows."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """The number of each row's nearest centre, of shape (m,)."""

        def prepare(rows: Rows) -> Callable[[Block], Array]:
            xp, centroids, moved = rows.xp, self._centroids(rows), self._mover(rows)

            def nearest(block: Block) -> Array:
                rows.require_finite(xp.sum(X := moved(block.X), axis=0))
                return centroids.nearest(xp, X)[:, 0]

            return nearest

        return self._map_rows(X, prepare, *self._workspace())

    def transform(self, X: Any, *, out: Any = None) -> Array:
        """Each row's distance from each centre, of shape (m, k); in `out` if given."""

        def prepare(rows: Rows) -> Callable[[Block], Array]:
            xp, exact = rows.xp, rows.in_float64()  # A root magnifies the rounding of small ones.
            centroids, moved = self._centroids(exact), self._mover(exact)

            def distances(block: Block) -> Array:
                squares = centroids.squared_distances(xp, moved(block.X))
                return rows.checked(xp.cast(xp.sqrt(squares), rows.dtype))

            return distances

        return self._transformed(X, prepare, *self._workspace(), out=out)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative inertia of X, so that higher is better."""
        with self._reading(X, sample_weight) as (rows, _):
            return -self._inertia(rows.but(shift=move(self._origin_, rows.xp)))

    def _mover(self, rows: Rows) -> Callable[[Array], Array]:
        xp, origin = rows.xp, move(self._origin_, rows.xp)
        if xp.any(origin != 0):
            return lambda X: minus(xp, X, origin, rows.dtype)
        return lambda X: xp.cast(X, rows.dtype)

    def _workspace(self) -> tuple[int, int]:
        self._require_fitted()
        return 4 * self.cluster_centers_.shape[0] + 2 * min(self.n_features_in_, 1024), 256

    def _output_names(self, inputs: list[str]) -> list[str]:
        return [f"kmeans{j}" for j in range(self.cluster_centers_.shape[0])]


def _block_inertia(xp: Namespace, centroids: Centroids, block: Block) -> Array:
    labels = centroids.nearest(xp, block.X)[:, 0]
    if block.note is not None:
        block.note[...] = labels
    squares = xp.cast(centroids.misses(xp, block.X, labels), xp.double)
    return xp.sum(squares * xp.cast(block.shares(xp)[:, 0], xp.double))
