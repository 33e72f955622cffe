"""Anomaly detection by the density of a Gaussian, or of a mixture of them."""

from typing import Any, NoReturn, Self

from xpml.backend import Array
from xpml.backend.random import generator
from xpml.base.saving import declare_features
from xpml.files.fields import Field, Fields
from xpml.linalg.moments import Moments
from xpml.models.density_streams import StreamedDensity
from xpml.objectives.gaussian import Gaussian
from xpml.objectives.mixture import Mixture
from xpml.solvers.gaussian.calibration import Distances
from xpml.solvers.gaussian.quarantine import Quarantine
from xpml.solvers.gaussian.reservoir import Reservoir


class GaussianAnomalyDetector(StreamedDensity):
    """Fits N(mean, covariance) to normal rows, and flags rows whose log density is too low.

    Args:
        covariance: "full", "diagonal", or "auto" for full given ten or more rows per feature.
        robust: "auto" leaves out rows so wild that they would hide others. `True` withstands a
            fifth of the rows being anomalies. `False` is the textbook estimate.
        n_components: The number of Gaussians in a mixture, for data with several modes; or "auto".
        half_life: The number of rows after which `partial_fit` has half forgotten a row.
        false_alarm_rate: The share of fresh normal rows that the threshold should flag.
        random_state: The seed of a mixture's start, and of the sample that a stream keeps.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        mean_: The mean of the rows that were kept, (n,).
        covariance_: Their covariance with 1 / m: (n, n), or (n,) when diagonal.
        n_excluded_: The number of rows that were left out.
        threshold_: The log density below which a row is an anomaly. If you set it,
            `partial_fit` leaves it as it is.
        f1_: After `tune_threshold`, the F-score that it reached.

    Example:
        >>> import numpy as np, xpml
        >>> normal = np.random.default_rng(0).normal(size=(1000, 2))
        >>> xpml.GaussianAnomalyDetector().fit(normal).is_anomaly([[0, 1], [5, 5]]).tolist()
        [False, True]
    """

    def __init__(
        self,
        covariance: str = "auto",
        *,
        robust: bool | str = "auto",
        n_components: int | str = 1,
        half_life: float | None = None,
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
        fitted.nullable("mixture", "_mixture_").record(Mixture, n, is_diagonal)
        fitted["n_excluded", "n_excluded_"].whole()
        fitted["mean", "mean_"].finite(n)
        fitted["covariance", "covariance_"].floats(*([n] if is_diagonal else [n, n]))
        fitted["threshold", "threshold_"].number()
        fitted.optional("f1", "f1_").number(0)
        resuming["count", "_count_"].positive()
        resuming["moments", "_summary_"].record(Moments, n, 0, None if is_diagonal else False)
        resuming["distances", "_distances_"].record(Distances)
        resuming.nullable("distances_of_fit", "_distances_of_fit_").record(Distances)
        resuming.nullable("reservoir", "_reservoir_").record(Reservoir, n)
        resuming.nullable("quarantine", "_quarantine_").record(Quarantine, n)
        resuming["unused", "_new_weight_"].number(0)
        resuming.optional("tuning", "_tuning_").each(Field.number, 2)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X, of shape (m, n). A weight of 2 is a row twice; y is ignored."""
        with self._fitting(X, sample_weight) as rows:
            self._count_, n, k = rows.count, rows.n_features, self._n_components() or 1
            self._half_life()
            if self._count_ < (n + 2 if self.covariance == "full" else 2):
                _refuse_too_few(f"{self._count_:g} sample(s)", n)
            if k > 1 and rows.n_counted < 2 * k:
                raise ValueError(f"X has {rows.n_counted} rows, too few for n_components={k}.")
            if self._is_iterative:
                self._require_dense_samples(rows, "A robust fit or a mixture")
            found, self.n_excluded_ = self._fit_rows(rows, self._count_)
            if self.covariance == "full" and self._gaussian_.whitening is None:
                _refuse_too_few(f"{found.n_distinct:g} distinct sample(s)", n)
            self._calibrate(Distances.of(found, self._summary_.weight))
            self._distances_of_fit_, self._reservoir_ = self._distances_, None
            self._quarantine_, self._new_weight_ = None, 0.0
            if self._is_iterative:
                self._distances_of_fit_, self._reservoir_ = (
                    None,
                    Reservoir.of(rows, generator(self.random_state)),
                )
            self._limit_weight(rows.n_counted)
            self._calibrate(self._distances_)  # Fading may have merged or dropped some.
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X, and `predict` for the same rows."""
        return self.fit(X, y, sample_weight).predict(X)


def _refuse_too_few(count: str, n: int) -> NoReturn:
    raise ValueError(
        f"X has {count}, too few to estimate the spread of {n} feature(s): give more rows, or for "
        "a full covariance use covariance='diagonal'."
    )
