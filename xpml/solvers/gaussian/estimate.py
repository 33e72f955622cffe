"""From rows to a density: which of them are left out, and the moments of the others."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xpml.backend import Array
from xpml.backend.matrices import written_out
from xpml.data import Rows
from xpml.linalg.moments import Moments, moments
from xpml.objectives.mixture import Mixture
from xpml.solvers.gaussian import components, robust_mixture
from xpml.solvers.gaussian.em import EM, mixture_of
from xpml.solvers.gaussian.trimming import (
    adjusted,
    judged_columns,
    tail_heaviness,
    trimming,
    widened,
)
from xpml.solvers.gaussian.wild import tamed, without

# Trimming and EM run on a sample: of so many rows, or 30 for each feature, within so many values.
_SAMPLE_ROWS, _SAMPLE_VALUES = 10_000, 1 << 25
_MOST_PASSES = 10  # Of EM over all rows, after the sample. Two are usual.


class Estimate(NamedTuple):
    """`rows` have weight 0 where they are left out. `summary` is of the others."""

    rows: Rows
    summary: Moments
    mixture: Mixture | None = None


def estimate(
    rows: Rows,
    measure: Callable[[Rows], Moments],
    is_full: bool,
    robust: bool | None,
    k: int | None,
    rng: Any,
) -> Estimate:
    """`None` stands for "auto". `measure` may give a whole scatter even if not `is_full`."""
    rows, summary = (rows, measure(rows)) if robust is False else tamed(rows, measure)
    if (not robust and k == 1) or rows.n_counted < 4:
        return Estimate(rows, summary)
    xp, n, sample = rows.xp, rows.n_features, _dense_sample(rows)
    is_sample_full = is_full and (sample.n_rows == rows.n_counted or sample.n_rows >= 5 * n)

    is_judged = judged_columns(sample)
    judged = sample if xp.all(is_judged > 0) else sample.but(X=sample.X * is_judged)

    def less_far(distances: Callable[[Array], Array], reach: float) -> Rows:
        return without(rows, lambda X: distances(X * is_judged) > reach, 4 * n + 4 * (k or 10))

    def em_for(of: Rows, whole: Moments) -> EM:
        return EM(whole if is_full else whole.diagonal(), of.total_weight / of.n_counted)

    if robust and k != 1:
        core, reach = robust_mixture.core(
            em_for(judged, moments(judged, diagonal=not is_full)), judged, k, rng
        )
        summary = measure(rows := less_far(core.mahalanobis(xp.double), reach))
        sample = _dense_sample(rows)
    if k != 1:
        mixture = components.fitted(em_for(sample, summary), sample, k, rng)
        if len(mixture.components) > 1:
            distances = mixture.mahalanobis(xp.double)(sample.X)
            heaviness = tail_heaviness(xp, distances, sample.weights(), n)
            final = em_for(rows, summary)
            if sample.n_rows < rows.n_counted:
                mixture = final.converged(rows, mixture, _MOST_PASSES)[0]
            if heaviness and is_full:
                parts = [
                    (one.weight, one.mean, widened(xp, mixture.covariances[j, ...], heaviness))
                    for j, one in enumerate(mixture.components)
                ]
                mixture = mixture_of(summary, parts)
            return Estimate(rows, summary, mixture)
        return Estimate(rows, summary)
    found = trimming(judged, is_sample_full)
    rows = less_far(found.core.distances(xp.double), found.reach)
    # A level that only anomalies have would otherwise leave its column constant.
    floors = xp.where(is_judged > 0, found.floors, 0.01 * summary.squares / summary.weight)
    return Estimate(rows, adjusted(measure(rows), floors, found.heaviness))


def _dense_sample(rows: Rows) -> Rows:
    n = rows.n_features
    sample = rows.in_float64().sample(min(max(_SAMPLE_ROWS, 30 * n), max(_SAMPLE_VALUES // n, 100)))
    return Rows(rows.xp, written_out(sample.X), rows.xp.double, weight=sample.weight)
