"""An anomaly detector that learns batch by batch, and may forget."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

from xpml.backend.random import generator
from xpml.data import Rows, settings
from xpml.linalg.moments import Moments, moments, require_square
from xpml.models.density_fitting import MANY_FEATURES, FittedDensity
from xpml.solvers.gaussian.calibration import Distances
from xpml.solvers.gaussian.left_out import LeftOut
from xpml.solvers.gaussian.quarantine import Quarantine
from xpml.solvers.gaussian.reservoir import Reservoir

_PIECES, _REMEMBERED = 4, 12  # A batch's pieces in each half-life, and the half-lives that count.
_DISTANCES_PER_HALF_LIFE = 5000
_MOST_SURPRISE = 2.0
_STALE = 0.02  # An iterative fit is repeated once this share of its rows' weight is new.


class StreamedDensity(FittedDensity):
    """Merges moments where those say all, and otherwise refits on a sample of the stream."""

    half_life: float | None
    n_excluded_: int
    _distances_of_fit_: Distances | None  # Those of the rows given to `fit`, which keeps no rows.
    _reservoir_: Reservoir | None
    _quarantine_: Quarantine | None
    _new_weight_: float  # The weight that has come since the last iterative fit.

    def _half_life(self) -> float | None:
        return None if self.half_life is None else settings.number("half_life", self.half_life, 2)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. By default, and without wild ones, the fit is exactly that to all so far."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            rows.require_local("The detector's partial_fit")
            self._require_dense_samples(rows, "partial_fit")
            if is_fitted := self.__sklearn_is_fitted__():
                own_threshold = self._hand_set_threshold()
            else:
                own_threshold, self._count_, self._new_weight_, self.n_excluded_ = None, 0.0, 0.0, 0
                self._distances_of_fit_ = self._reservoir_ = self._quarantine_ = None
            if self._is_iterative:
                self._add_to_sample(rows, is_fitted)
            else:
                for piece, factor in self._pieces(rows):
                    self._fade(factor)
                    if piece.n_counted:
                        self._add_to_moments(piece)
            self._calibrate(self._distances_)
            if own_threshold is not None:
                self.threshold_ = own_threshold
        return self

    def _pieces(self, rows: Rows) -> Iterator[tuple[Rows, float]]:
        """Parts of a batch in turn, each with the factor by which it fades all that came before."""
        if (half_life := self._half_life()) is None:
            yield rows, 1.0
            return
        m, size = rows.n_rows, math.ceil(half_life / _PIECES)
        ends = [*range(m, max(m - size * _PIECES * _REMEMBERED, 0), -size), 0][::-1]
        for start, stop in pairwise(ends):
            xp, weight = rows.xp, rows.weights()[start:stop]
            if not self._is_iterative:  # A sample is thinned instead.
                ages = xp.arange(stop - start - 1, -1, -1, dtype=xp.double)
                weight = weight * xp.maximum(0.5 ** (ages / half_life), 1e-100)
            piece = rows.but(X=rows.X[start:stop, ...], weight=weight, first_row=start)
            yield piece, max(0.5 ** ((stop - start) / half_life), 1e-100)

    def _limit_weight(self, n_rows: int) -> None:
        """Leave a fit to so many rows no more weight than a stream that forgets can ever have."""
        factor = min((self._half_life() or math.inf) / math.log(2) / n_rows, 1.0)
        if not self._is_iterative:
            self._fade(factor)
        elif self._reservoir_ and factor < 1:
            self._reservoir_, self._count_ = self._reservoir_.thinned(factor), self._count_ * factor

    # Iterative fits

    def _add_to_sample(self, rows: Rows, is_fitted: bool) -> None:
        if is_fitted and (self._reservoir_ is None or self._distances_of_fit_ is not None):
            raise ValueError(
                "The last fit kept no sample of its rows for these settings: fit again."
            )
        rows.require_finite(rows.in_float64().mean())
        rng = generator(self.random_state, hash(self._count_ + self._new_weight_) % 2**31)
        for piece, factor in self._pieces(rows):
            sample = self._reservoir_ and self._reservoir_.thinned(factor)
            self._reservoir_ = Reservoir.extended(sample, piece, rng) if piece.n_counted else sample
            self._count_ = self._count_ * factor + piece.count
        self._new_weight_ += rows.total_weight
        if self._reservoir_ and self._new_weight_ >= _STALE * self._reservoir_.total_weight:
            kept = self._reservoir_.rows()
            found, n_excluded = self._fit_rows(kept, kept.count)
            self._distances_, self._new_weight_ = Distances.of(found, kept.total_weight), 0.0
            self.n_excluded_ = round(n_excluded * self._count_ / kept.count)

    # By moments

    def _fade(self, factor: float) -> None:
        if factor == 1 or not self.__sklearn_is_fitted__():
            return
        summary = self._summary_
        self._summary_ = replace(
            summary, weight=summary.weight * factor, scatter=summary.scatter * factor
        )
        self._count_, self._distances_ = self._count_ * factor, self._distances_.faded(factor)
        self._reservoir_ = self._reservoir_ and self._reservoir_.faded(factor)
        self._quarantine_ = self._quarantine_ and self._quarantine_.faded(factor, summary.mean)

    def _admission(self, rows: Rows, summary: Moments | None) -> tuple[list[Rows], bool]:
        """The rows to add, and whether they replace all so far."""
        if self._robustness() is False:
            return [rows], summary is None
        held = self._quarantine_
        if held is None and summary is not None:
            farthest = min(float(self._distances_.values[0]), max(self._count_, 1))
            held = Quarantine.after_fit(summary, farthest, self.n_excluded_)
        held = held or Quarantine.empty(rows.xp, rows.n_features)
        self._quarantine_, admitted, starts_afresh = held.admitting(rows, summary)
        self.n_excluded_ = self._quarantine_.n_excluded
        return admitted, starts_afresh

    def _add_to_moments(self, rows: Rows) -> None:
        summary = vars(self).get("_summary_")
        is_diagonal = self._stays_diagonal(rows) if summary is None else summary.scatter.ndim == 1
        admitted, starts_afresh = self._admission(rows, summary)
        if not admitted:
            return
        if starts_afresh:
            summary, self._reservoir_, self._count_ = None, None, 0.0
        seen, from_fit = self._count_, 0 if summary is None else self._rows_from_fit()
        is_mature = self._reservoir_ is None or 2 * seen >= (self.half_life or 0)
        is_forgetting = summary is not None and self.half_life is not None and is_mature
        for part in admitted:
            batch = moments(part.in_float64(), diagonal=is_diagonal)
            summary = batch if summary is None else summary + batch
            self._count_ += part.count
        assert summary is not None
        if is_forgetting:
            self._follow(summary, admitted, rows)
        else:
            self._recalibrate(summary, admitted, rows, seen, from_fit)

    def _stays_diagonal(self, rows: Rows) -> bool:
        kind = self._kind_of_covariance()
        if kind == "full":
            require_square(rows.xp, rows.n_features, "use covariance='diagonal'")
        return kind == "diagonal" or (kind == "auto" and rows.n_features > MANY_FEATURES)

    def _follow(self, summary: Moments, admitted: list[Rows], like: Rows) -> None:
        """Calibrate by the distances that rows had before they were learnt, as the next will."""
        xp, before = like.xp, self._density.distances(like.xp.double)
        is_full = self._is_full(like, 2 * self._count_)  # Fading rows are worth twice their weight.
        self._keep_gaussian(summary, summary if is_full else summary.diagonal(), like)
        after = self._density.distances(xp.double)
        for rows in admitted:
            share = min(rows.n_rows / (self.half_life or 1), 1)
            sample = rows.in_float64().sample(math.ceil(_DISTANCES_PER_HALF_LIFE * share))
            # The first rows after a jump were far, but once it is learnt, no others will be.
            distances = xp.minimum(before(sample.X), _MOST_SURPRISE * after(sample.X))
            found = LeftOut(distances, sample.weights(), sample.n_rows)
            self._distances_ += Distances.of(found, rows.total_weight)
        self._distances_ = self._distances_.recounted()
        self._distances_of_fit_ = self._reservoir_ = None

    def _recalibrate(
        self, summary: Moments, admitted: list[Rows], like: Rows, seen: float, from_fit: float
    ) -> None:
        """By a sample of the stream's rows, each left out of the fit in turn."""
        inflation = self._gaussian_.inflation(seen) if self._distances_of_fit_ else 1.0
        sample, rng = self._reservoir_, generator(self.random_state, int(seen))
        for part in admitted:
            sample = self._reservoir_ = Reservoir.extended(sample, part.but(dtype=like.dtype), rng)
        assert sample is not None
        found = self._keep(summary, like, self._count_, sample.left_out, from_fit)
        self._distances_ = Distances.of(found, sample.total_weight)
        # The distances from `fit` grow stale, so they only fill in while its rows are the most.
        if self._distances_of_fit_ and 2 * sample.total_weight < self._gaussian_.weight:
            shrink = self._gaussian_.inflation(self._count_) / inflation
            self._distances_of_fit_ = replace(
                self._distances_of_fit_, values=self._distances_of_fit_.values * shrink
            )
            self._distances_ = self._distances_of_fit_ + self._distances_
        else:
            self._distances_of_fit_ = None

    def _rows_from_fit(self) -> float:
        """How many distinct rows `fit` had, as far as the choice of covariance depends on it."""
        streamed = self._reservoir_.total_weight if self._reservoir_ else 0
        if math.isclose(streamed, self._summary_.weight):
            return 0
        if self._gaussian_.whitening is not None:
            return math.inf
        return self._distances_of_fit_.count if self._distances_of_fit_ else 0
