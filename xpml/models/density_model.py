"""What a fitted anomaly detector answers, and where its threshold lies."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from xpml.backend import Array, Namespace, move, namespace_of
from xpml.backend.random import check_seed
from xpml.base.estimator import Estimator
from xpml.data import Block, Rows, chunks, settings
from xpml.data.arrays import as_array, is_float32, require_finite, require_rows
from xpml.data.indexes import require_aligned
from xpml.data.labels import read_anomalies
from xpml.data.sources import rows_of
from xpml.data.tables import is_sparse
from xpml.data.targets import read_weights
from xpml.metrics.scores import best_cut
from xpml.objectives.gaussian import Gaussian
from xpml.objectives.mixture import Density, Mixture
from xpml.solvers.gaussian.calibration import Distances

_MARGIN = 1e-4  # It keeps rows that all lie at one distance from being flagged by rounding.


class DensityModel(Estimator):
    """Scores rows by a Gaussian or a mixture. The threshold is read off a sample of distances."""

    _kind = "outlier_detector"
    _anchor = "mean_"
    _takes_sparse = True
    # A level's squared distance is 1 / its share, so rarer ones would hide every other anomaly.
    _least_level_share = 0.01
    false_alarm_rate: float
    random_state: Any
    mean_: Array
    covariance_: Array
    threshold_: float
    _gaussian_: Gaussian  # Of all the rows that were kept, even if there is a mixture.
    _mixture_: Mixture | None
    _distances_: Distances
    _tuning_: list[float]  # The false-alarm rate, and a factor on its distance.

    @property
    def _density(self) -> Density:
        self._require_fitted()
        return self._mixture_ or self._gaussian_

    @property
    def _components(self) -> list[Gaussian]:
        density = self._density
        return density.components if isinstance(density, Mixture) else [density]

    @property
    def n_components_(self) -> int:
        """The number of Gaussians."""
        return len(self._components)

    @property
    def weights_(self) -> Array:
        """Their shares, of shape (k,)."""
        shares = [one.weight / self._density.weight for one in self._components]
        with (xp := namespace_of(self.mean_)).active():
            return xp.asarray(shares, dtype=self.mean_.dtype)

    @property
    def means_(self) -> Array:
        """Their means, (k, n)."""
        means = [one.mean for one in self._components]
        with (xp := namespace_of(self.mean_)).active():
            return xp.cast(xp.stack(means), self.mean_.dtype)

    @property
    def covariances_(self) -> Array:
        """Their covariances: (k, n, n), or (k, n) when diagonal."""
        if not isinstance(density := self._density, Mixture):
            return self.covariance_[None, ...]
        with density.xp.active():
            return density.xp.cast(density.covariances, self.mean_.dtype)

    # The threshold

    def _rate(self) -> float:
        check_seed(self.random_state)
        return settings.number("false_alarm_rate", self.false_alarm_rate, 0, 1, "()")

    def _calibrate(self, distances: Distances) -> None:
        self._distances_ = replace(distances, rate=self._rate())
        self.threshold_ = self._calibrated_threshold()

    def _calibrated_threshold(self) -> float:
        distances = self._distances_
        rate, factor = getattr(self, "_tuning_", None) or [distances.rate, 1.0]
        return self._density.log_peak - (factor * distances.exceeded_by(rate) + _MARGIN) / 2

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
            distance = 2 * (self._density.log_peak - threshold)
            rate = self._distances_.share_beyond(distance)
            self._tuning_ = [rate, distance / max(self._distances_.exceeded_by(rate), _MARGIN)]
        self.threshold_, self.f1_ = threshold, f_score
        return self

    # Scoring

    def mahalanobis(self, X: Any) -> Array:
        """Each row's squared distance (x − mean)ᵀ covariance⁻¹ (x − mean), of shape (m,).

        In a mixture it is from the row's likeliest component, as is `explain`.
        """
        return self._scored(X, "mahalanobis", lambda xp, distances: distances)

    def score_samples(self, X: Any) -> Array:
        """Each row's log density, of shape (m,)."""
        return self._scored(X, "distances", lambda xp, d: self._density.log_peak - d / 2)

    def anomaly_score(self, X: Any) -> Array:
        """The negative log density, which is higher for stranger rows."""
        return self._scored(X, "distances", lambda xp, d: d / 2 - self._density.log_peak)

    def explain(self, X: Any) -> Array:
        """Each feature's share of each row's squared distance: (m, n), with rows that sum to 1."""

        def shares(xp: Namespace, parts: Array) -> Array:
            total = xp.sum(parts, axis=1, keepdims=True)
            return xp.where(total > 0, parts / total, 1 / parts.shape[1])

        return self._scored(X, "contributions", shares)

    def decision_function(self, X: Any) -> Array:
        """The log density less the threshold, which is negative for anomalies."""
        return self._from_scores(X, lambda xp, scores: scores - self.threshold_)

    def is_anomaly(self, X: Any) -> Array:
        """Whether each row's log density is below the threshold."""
        return self._from_scores(X, lambda xp, scores: scores < self.threshold_)

    def predict(self, X: Any) -> Array:
        """−1 for each anomaly and +1 for each normal row, as in scikit-learn."""
        return self._from_scores(X, lambda xp, s: 1 - 2 * xp.astype(s < self.threshold_, xp.int64))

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

    def _scored(self, X: Any, measure: str, finish: Callable[[Namespace, Array], Array]) -> Array:
        def prepare(rows: Rows) -> Callable[[Block], Array]:
            xp, gaussian = rows.xp, move(self._density, rows.xp)
            dtype = xp.double if gaussian.needs_float64 or not rows.is_dense else rows.dtype
            squares = getattr(gaussian, measure)(dtype)
            most = 1e30 if is_float32(rows.X) or dtype != xp.double else 1e300

            def formula(block: Block) -> Array:
                found = squares(xp.cast(block.X, dtype))
                if not xp.max(found) < most:  # A finite row that overflows is simply very far.
                    require_finite(block.X, "X", rows.names, block.start)
                    found = xp.where(found < most, found, most)
                return xp.cast(finish(xp, found), rows.dtype)

            return formula

        self._require_fitted()
        gaussian, n = self._density, self.n_features_in_
        copies = 1 + gaussian.is_off_centre + 3 * gaussian.needs_float64
        at_least = 1 if gaussian.whitening is None else min(n, 512)
        if is_sparse(X) and measure != "contributions":  # Which makes no n values for a row.
            return self._map_rows(X, prepare, 64, n)
        return self._map_rows(X, prepare, copies * n + 4 * (self.n_components_ - 1), at_least)
