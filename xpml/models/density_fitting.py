"""Fitting an anomaly detector to some rows, and keeping the result."""

from collections.abc import Callable
from functools import partial

from xpml.backend.random import generator
from xpml.data import Rows, settings
from xpml.linalg.moments import Moments, moments, precise_moments, require_square
from xpml.models.density_model import DensityModel
from xpml.objectives.gaussian import Gaussian
from xpml.solvers.gaussian.estimate import estimate
from xpml.solvers.gaussian.left_out import LeftOut

_ROWS_PER_FEATURE = 10  # Then a fresh row's distance is inflated by about a tenth.
_DISTINCT_PER_FEATURE = 3  # With fewer, a fresh row's distance is inflated by half or more.
_CHEAP_FEATURES = 1024  # Up to here a full scatter is kept in case more rows come to need it.
MANY_FEATURES = 4096  # The same for a stream, whose length is not known, and for sparse X.
_CALIBRATION_ALARMS = 250  # So many in the sample fix the rate to about 6%.
_MOST_COMPONENTS = 1000  # A stated limit.


class FittedDensity(DensityModel):
    """The detector's settings, and its fit to rows that are all at hand."""

    covariance: str
    robust: bool | str
    n_components: int | str
    _summary_: Moments
    _count_: float

    def _robustness(self) -> bool | None:
        return settings.flag_or_auto("robust", self.robust)

    def _n_components(self) -> int | None:
        k = settings.unless_auto(settings.integer, "n_components", self.n_components)
        if k and k > _MOST_COMPONENTS:
            raise ValueError(f"n_components must be at most {_MOST_COMPONENTS}, not {k}.")
        return k

    @property
    def _is_iterative(self) -> bool:
        """Whether the fit is by trimming or EM, which need rows and not just their moments."""
        return bool(self._robustness()) or self._n_components() != 1

    def _kind_of_covariance(self) -> str:
        return settings.choice("covariance", self.covariance, "auto", "full", "diagonal")

    def _is_full(self, rows: Rows, count: float, per_feature: int = _ROWS_PER_FEATURE) -> bool:
        """Whether so many rows call for a full covariance, and are enough for one."""
        kind, n = self._kind_of_covariance(), rows.n_features
        if kind == "full":
            require_square(rows.xp, n, "use covariance='diagonal'")
        if kind == "auto" and not rows.is_dense and n > MANY_FEATURES:
            return False
        return kind != "diagonal" and count >= (n + 2 if kind == "full" else per_feature * n)

    def _require_dense_samples(self, rows: Rows, what: str) -> None:
        if not rows.is_dense and rows.n_features > MANY_FEATURES:
            raise ValueError(
                f"{what} keeps a dense sample of rows, which is too large for {rows.n_features:,} "
                "sparse features: use fit, with the default robust and n_components."
            )

    def _fit_rows(self, rows: Rows, count: float) -> tuple[LeftOut, int]:
        """Fit to rows that are so many observations. Returns distances, and the rows left out."""
        n, is_full = rows.n_features, self._is_full(rows, count)
        keeps_full = is_full or (self.covariance == "auto" and n <= _CHEAP_FEATURES)
        measure = precise_moments if keeps_full else partial(moments, diagonal=True)
        how = self._robustness(), self._n_components(), generator(self.random_state)
        kept, summary, mixture = estimate(rows, measure, is_full, *how)
        most = int(min(max(_CALIBRATION_ALARMS / self._rate(), 25_000), rows.n_rows))
        left_out = partial(LeftOut.of, rows=kept, most=most, total_weight=kept.total_weight)
        n_excluded = 0 if kept is rows else rows.n_counted - kept.n_counted
        if mixture is None:
            found = self._keep(summary, rows, count, left_out)
        else:
            found = left_out(mixture)
            self._keep_gaussian(summary, summary if is_full else summary.diagonal(), rows)
            self._mixture_ = mixture
        return found, n_excluded

    def _keep(
        self,
        summary: Moments,
        rows: Rows,
        count: float,
        left_out: Callable[[Gaussian], LeftOut],
        unseen: float = 0,
    ) -> LeftOut:
        """Keep the fit to a summary, and return the distances of all but `unseen` of its rows."""
        self._keep_gaussian(
            summary, summary if self._is_full(rows, count) else summary.diagonal(), rows
        )
        found = left_out(self._gaussian_)
        # Copies make too few rows for a full covariance look like enough.
        has_enough = self._is_full(rows, found.n_distinct + unseen, _DISTINCT_PER_FEATURE)
        if self._gaussian_.whitening is None or has_enough:
            return found
        self._keep_gaussian(summary, summary.diagonal(), rows)
        return left_out(self._gaussian_)

    def _keep_gaussian(self, summary: Moments, used: Moments, rows: Rows) -> None:
        self._summary_, self._gaussian_, self._mixture_ = summary, Gaussian.of(used), None
        dtype = self._kept_as(rows, rows.uses_float32 and used.is_too_far_for_float32()).dtype
        self.mean_ = rows.xp.cast(used.mean, dtype)
        self.covariance_ = rows.xp.cast(used.scatter / used.weight, dtype)
