"""Anomaly detection by the density of one Gaussian."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self

from xpml.backend import Array, Namespace, move, namespace_of
from xpml.backend.random import check_seed, generator
from xpml.base.estimator import Estimator
from xpml.base.saving import declare_features
from xpml.data import Block, Rows, chunks, settings
from xpml.data.arrays import as_array, is_float32, require_finite, require_rows
from xpml.data.indexes import require_aligned
from xpml.data.labels import read_anomalies
from xpml.data.sources import rows_of
from xpml.data.tables import is_sparse
from xpml.data.targets import read_weights
from xpml.files.fields import Field, Fields
from xpml.linalg.moments import Moments, moments, precise_moments, require_square
from xpml.metrics.scores import best_cut
from xpml.objectives.gaussian import Gaussian
from xpml.solvers.gaussian.calibration import Distances, Reservoir
from xpml.solvers.gaussian.left_out import LeftOut

_ROWS_PER_FEATURE = 10  # Then a fresh row's distance is inflated by about a tenth.
_DISTINCT_PER_FEATURE = 3  # With fewer, a fresh row's distance is inflated by half or more.
_CHEAP_FEATURES = 1024  # Up to here a full scatter is kept in case more rows come to need it.
_STREAMED_FEATURES = 4096  # The same for a stream, whose length is not known, and for sparse X.
_CALIBRATION_ALARMS = 250  # So many in the sample fix the rate to about 6%.
_MARGIN = 1e-4  # It keeps rows that all lie at one distance from being flagged by rounding.


class GaussianAnomalyDetector(Estimator):
    """Fits N(mean, covariance) to normal rows, and flags rows whose log density is too low.

    Args:
        covariance: "full", "diagonal", or "auto" for full given ten or more rows per feature.
        false_alarm_rate: The share of fresh normal rows that the threshold should flag.
        random_state: The seed of the sample that `partial_fit` calibrates on.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        mean_: The mean row, (n,).
        covariance_: The estimate with 1 / m: (n, n), or (n,) when diagonal.
        threshold_: The log density below which a row is an anomaly. If you set it,
            `partial_fit` leaves it as it is.
        f1_: After `tune_threshold`, the F-score that it reached.

    Example:
        >>> import numpy as np, xpml
        >>> normal = np.random.default_rng(0).normal(size=(1000, 2))
        >>> xpml.GaussianAnomalyDetector().fit(normal).is_anomaly([[0, 1], [5, 5]]).tolist()
        [False, True]
    """

    _kind = "outlier_detector"
    _anchor = "mean_"
    _takes_sparse = True
    covariance: str
    false_alarm_rate: float
    random_state: Any
    _gaussian_: Gaussian
    _distances_: Distances
    _earlier_: Distances | None  # Those of the rows given to `fit`, which keeps no rows.
    _reservoir_: Reservoir | None
    _tuning_: list[float]  # The false-alarm rate, and a factor on its distance.

    def __init__(
        self,
        covariance: str = "auto",
        *,
        false_alarm_rate: float = 0.01,
        random_state: Any = 0,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        n = declare_features(fitted)
        is_diagonal = fitted["gaussian", "_gaussian_"].record(Gaussian, n).whitening is None
        fitted["mean", "mean_"].finite(n)
        fitted["covariance", "covariance_"].floats(*([n] if is_diagonal else [n, n]))
        fitted["threshold", "threshold_"].number()
        fitted.optional("f1", "f1_").number(0)
        resuming["count", "_count_"].positive()
        resuming["moments", "_summary_"].record(Moments, n, 0, None if is_diagonal else False)
        resuming["distances", "_distances_"].record(Distances)
        resuming.nullable("distances_of_fit", "_earlier_").record(Distances)
        resuming.nullable("reservoir", "_reservoir_").record(Reservoir, n)
        resuming.optional("tuning", "_tuning_").each(Field.number, 2)

    # Fitting

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to normal rows X, of shape (m, n). A weight of 2 is a row twice; y is ignored."""
        with self._fitting(X, sample_weight) as rows:
            self._count_, n, rate = rows.count, rows.n_features, self._rate()
            is_full = self._is_full(rows, self._count_)
            if self._count_ < (n + 2 if self.covariance == "full" else 2):
                _refuse_too_few(f"{self._count_:g} sample(s)", n)
            keeps_full = is_full or (self.covariance == "auto" and n <= _CHEAP_FEATURES)
            summary = precise_moments(rows) if keeps_full else moments(rows, diagonal=True)
            most = int(min(max(_CALIBRATION_ALARMS / rate, 25_000), rows.n_rows))
            left_out = partial(LeftOut.of, rows=rows, most=most, total_weight=rows.total_weight)
            found = self._keep(summary, rows, left_out)
            if self.covariance == "full" and self._gaussian_.whitening is None:
                _refuse_too_few(f"{found.n_distinct:g} distinct sample(s)", n)
            self._earlier_ = Distances.of(found, rows.total_weight)
            self._reservoir_ = None
            self._calibrate(self._earlier_)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The mean and covariance are exactly those of `fit` on all the rows so far."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            earlier, seen = self._last_summary(), getattr(self, "_count_", 0)
            self._count_ = seen + rows.count
            own_threshold = None if earlier is None else self._hand_set_threshold()
            unseen = 0 if earlier is None else self._rows_from_fit()
            kind, is_large = self._kind_of_covariance(), rows.n_features > _STREAMED_FEATURES
            if is_large and not rows.is_dense:
                raise ValueError(
                    f"partial_fit keeps a dense sample of rows, which is too large for "
                    f"{rows.n_features:,} sparse features: use fit."
                )
            is_diagonal = kind == "diagonal" or (kind == "auto" and is_large)
            if earlier is None:
                self._is_full(rows, self._count_)
                self._earlier_ = self._reservoir_ = None
            else:
                is_diagonal, inflation = earlier.scatter.ndim == 1, self._gaussian_.inflation(seen)
            batch = moments(rows.in_float64(), diagonal=is_diagonal)
            rng = generator(self.random_state, int(seen))
            self._reservoir_ = Reservoir.extended(self._reservoir_, rows, rng)
            summary = batch if earlier is None else earlier + batch
            found = self._keep(summary, rows, self._reservoir_.left_out, unseen)
            distances = Distances.of(found, self._reservoir_.total_weight)
            # The distances from `fit` grow stale, so they only fill in while its rows are the most.
            if self._earlier_ and 2 * self._reservoir_.total_weight < self._gaussian_.weight:
                shrink = self._gaussian_.inflation(self._count_) / inflation
                self._earlier_ = replace(self._earlier_, values=self._earlier_.values * shrink)
                distances = self._earlier_ + distances
            else:
                self._earlier_ = None
            self._calibrate(distances)
            if own_threshold is not None:
                self.threshold_ = own_threshold
        return self

    def _rate(self) -> float:
        check_seed(self.random_state)
        return settings.number("false_alarm_rate", self.false_alarm_rate, 0, 1, "()")

    def _kind_of_covariance(self) -> str:
        return settings.choice("covariance", self.covariance, "auto", "full", "diagonal")

    def _is_full(self, rows: Rows, count: float, per_feature: int = _ROWS_PER_FEATURE) -> bool:
        """Whether so many rows call for a full covariance, and are enough for one."""
        kind, n = self._kind_of_covariance(), rows.n_features
        if kind == "full":
            require_square(rows.xp, n, "use covariance='diagonal'")
        if kind == "auto" and not rows.is_dense and n > _STREAMED_FEATURES:
            return False
        return kind != "diagonal" and count >= (n + 2 if kind == "full" else per_feature * n)

    def _keep(
        self,
        summary: Moments,
        rows: Rows,
        left_out: Callable[[Gaussian], LeftOut],
        unseen: float = 0,
    ) -> LeftOut:
        """Keep the fit to a summary, and return the distances of all but `unseen` of its rows."""
        xp, used = rows.xp, summary if self._is_full(rows, self._count_) else summary.diagonal()
        found = left_out(gaussian := Gaussian.of(used))
        # Copies make too few rows for a full covariance look like enough.
        has_enough = self._is_full(rows, found.n_distinct + unseen, _DISTINCT_PER_FEATURE)
        if gaussian.whitening is not None and not has_enough:
            found = left_out(gaussian := Gaussian.of(used := summary.diagonal()))
        self._summary_, self._gaussian_ = summary, gaussian
        dtype = self._kept_as(rows, used.is_too_far_for_float32()).dtype
        self.mean_ = xp.cast(used.mean, dtype)
        self.covariance_ = xp.cast(used.scatter / used.weight, dtype)
        return found

    def _rows_from_fit(self) -> float:
        """How many distinct rows `fit` had, as far as the choice of covariance depends on it."""
        streamed = self._reservoir_.total_weight if self._reservoir_ else 0
        if math.isclose(streamed, self._gaussian_.weight):
            return 0
        if self._gaussian_.whitening is not None:
            return math.inf
        return self._earlier_.count if self._earlier_ else 0

    def _calibrate(self, distances: Distances) -> None:
        self._distances_ = replace(distances, rate=self._rate())
        self.threshold_ = self._calibrated_threshold()

    def _calibrated_threshold(self) -> float:
        distances = self._distances_
        rate, factor = getattr(self, "_tuning_", None) or [distances.rate, 1.0]
        return self._gaussian_.log_peak - (factor * distances.exceeded_by(rate) + _MARGIN) / 2

    def _hand_set_threshold(self) -> float | None:
        """`threshold_`, unless it is still where calibration or tuning put it."""
        is_calibrated = math.isclose(self.threshold_, self._calibrated_threshold(), abs_tol=_MARGIN)
        return None if is_calibrated else self.threshold_

    def tune_threshold(self, X: Any, y: Any, beta: float = 1.0, sample_weight: Any = None) -> Self:
        """Move the threshold to the cut with the best F-score on labelled rows.

        In y an anomaly is `True` or 1; or −1 if the labels are ±1. A `beta` above 1 favours recall.
        """
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        scores = as_array(self.score_samples(X), "X")
        beta = settings.number("beta", beta, ends="()")
        xp = namespace_of(scores)
        with xp.active():
            is_anomaly = read_anomalies(y, xp)
            require_rows(is_anomaly, "y", scores.shape[0])
            weight = read_weights(sample_weight, xp, scores.shape[0])
            threshold, f_score = best_cut(xp, scores, is_anomaly, weight, beta)
        with namespace_of(self.mean_).active():
            distance = 2 * (self._gaussian_.log_peak - threshold)
            rate = self._distances_.share_beyond(distance)
            self._tuning_ = [rate, distance / max(self._distances_.exceeded_by(rate), _MARGIN)]
        self.threshold_, self.f1_ = threshold, f_score
        return self

    # Scoring

    def mahalanobis(self, X: Any) -> Array:
        """Each row's squared distance (x − mean)ᵀ covariance⁻¹ (x − mean), of shape (m,)."""
        return self._scored(X, Gaussian.distances, lambda xp, distances: distances)

    def score_samples(self, X: Any) -> Array:
        """Each row's log density, of shape (m,)."""
        return self._scored(X, Gaussian.distances, lambda xp, d: self._gaussian_.log_peak - d / 2)

    def anomaly_score(self, X: Any) -> Array:
        """The negative log density, which is higher for stranger rows."""
        return self._scored(X, Gaussian.distances, lambda xp, d: d / 2 - self._gaussian_.log_peak)

    def explain(self, X: Any) -> Array:
        """Each feature's share of each row's squared distance: (m, n), with rows that sum to 1."""

        def shares(xp: Namespace, parts: Array) -> Array:
            total = xp.sum(parts, axis=1, keepdims=True)
            return xp.where(total > 0, parts / total, 1 / parts.shape[1])

        return self._scored(X, Gaussian.contributions, shares)

    def decision_function(self, X: Any) -> Array:
        """The log density less the threshold, which is negative for anomalies."""
        return self._from_scores(X, lambda xp, scores: scores - self.threshold_)

    def is_anomaly(self, X: Any) -> Array:
        """Whether each row's log density is below the threshold."""
        return self._from_scores(X, lambda xp, scores: scores < self.threshold_)

    def predict(self, X: Any) -> Array:
        """−1 for each anomaly and +1 for each normal row, as in scikit-learn."""
        return self._from_scores(X, lambda xp, s: 1 - 2 * xp.astype(s < self.threshold_, xp.int64))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X, and `predict` for the same rows."""
        return self.fit(X, y, sample_weight).predict(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of X."""
        require_aligned(X=X, sample_weight=sample_weight)
        scores = self.score_samples(X)[:, None]
        with (xp := namespace_of(chunks.example(scores))).active():
            rows = rows_of(xp, scores, xp.double, None).kept_near().weighted(sample_weight)
            return float(rows.mean()[0])

    @property
    def offset_(self) -> float:
        """scikit-learn's name for `threshold_`."""
        return self.threshold_

    def _from_scores(self, X: Any, finish: Callable[[Namespace, Array], Array]) -> Array:
        def finished(_: int, scores: Array) -> Array:
            with (xp := namespace_of(scores)).active():
                return finish(xp, scores)

        return chunks.mapped(finished, self.score_samples(X))

    def _scored(
        self, X: Any, measure: Callable[..., Any], finish: Callable[[Namespace, Array], Array]
    ) -> Array:
        def prepare(rows: Rows) -> Callable[[Block], Array]:
            xp, gaussian = rows.xp, move(self._gaussian_, rows.xp)
            dtype = xp.double if gaussian.needs_float64 or not rows.is_dense else rows.dtype
            squares = measure(gaussian, dtype)
            most = 1e30 if is_float32(rows.X) or dtype != xp.double else 1e300

            def formula(block: Block) -> Array:
                found = squares(xp.cast(block.X, dtype))
                if not xp.max(found) < most:  # A finite row that overflows is simply very far.
                    require_finite(block.X, "X", rows.names, block.start)
                    found = xp.where(found < most, found, most)
                return xp.cast(finish(xp, found), rows.dtype)

            return formula

        self._require_fitted()
        gaussian, n = self._gaussian_, self.n_features_in_
        copies = 1 + gaussian.is_off_centre + 3 * gaussian.needs_float64
        at_least = 1 if gaussian.whitening is None else min(n, 512)
        if is_sparse(X) and measure is Gaussian.distances:  # Which makes no n values for a row.
            return self._map_rows(X, prepare, 64, n)
        return self._map_rows(X, prepare, copies * n, at_least)


def _refuse_too_few(count: str, n: int) -> NoReturn:
    raise ValueError(
        f"X has {count}, too few to estimate the spread of {n} feature(s): give more rows, or for "
        "a full covariance use covariance='diagonal'."
    )
