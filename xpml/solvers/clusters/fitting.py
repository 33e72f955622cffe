"""A whole k-means fit: several starts on a sample, and the best of them on all the rows."""

from typing import Any, NamedTuple

from xpml import speed
from xpml.backend import Array
from xpml.data import Rows
from xpml.linalg.columns import quantiles
from xpml.solvers.clusters.lloyd import Clusters, lloyd_steps, nearest_squares
from xpml.solvers.clusters.seeding import coreset, order_along_a_line, plus_plus
from xpml.solvers.clusters.swaps import split_and_merged

_MOST_STARTS = 5
_TRIAL_STEPS, _TRIAL_TOL = 6, 5e-3  # Enough to tell the good starts from the bad.
_BLUR = 1e-3  # The share of a usual squared distance that float32's rounding may come to.


class Fit(NamedTuple):
    """`clusters` has one set, and like `rows` it has been moved by `origin`."""

    clusters: Clusters
    rows: Rows
    origin: Array


def about_medians(rows: Rows) -> tuple[Rows, Array]:
    """The rows about their medians, if they are far from 0 beside their spread; and that point."""
    xp = rows.xp
    shift = quantiles(rows).offset(xp, 3.0)
    if shift is None:
        return rows, xp.zeros(rows.n_features, dtype=xp.double)
    rows.require_finite(shift)
    shift = xp.cast(xp.cast(shift, rows.dtype), xp.double)  # As it will be subtracted.
    return rows.but(shift=shift), shift


def k_means(
    rows: Rows,
    k: int,
    given: Array | None,
    n_starts: int | None,
    most_steps: int,
    tol: float,
    rng: Any,
) -> Fit:
    """From the `given` centres, or from so many starts; `None` is as many as are cheap."""
    xp, (rows, origin) = rows.xp, about_medians(rows)
    size = max(speed.KMEANS_SAMPLE_ROWS, speed.KMEANS_ROWS_PER_CLUSTER * k)
    sample = coreset(rows, size, rng)
    rows.require_finite(sample.in_float64().mean(2))
    if given is None:
        few = coreset(sample, max(speed.KMEANS_SEEDING_ROWS, 15 * k), rng)
        cost = few.n_rows * k * (few.row_size + 32)
        n_starts = n_starts or max(min(int(speed.KMEANS_STARTS_FLOPS / cost), _MOST_STARTS), 1)
        xp.require_memory(
            256 * n_starts * (few.n_rows + k * rows.n_features), "The starts", "lower n_init"
        )
        centres = plus_plus(few, k, n_starts, rng)
        few = few.in_float64()
        if n_starts > 1:
            gain = _TRIAL_TOL * float(_inertias(few, centres[:1, ...])[0])
            centres = lloyd_steps(few, centres, few, _TRIAL_STEPS, gain).centres
            best = int(xp.argmin(_inertias(sample.in_float64(), centres)))
            centres = centres[best : best + 1, ...]
    else:
        centres = (given - origin)[None, ...]
    inertia = float(_inertias(sample.in_float64(), centres)[0])
    if is_blurred(rows, centres, inertia / sample.total_weight):
        rows = rows.in_float64()
        sample = coreset(rows, size, rng)  # The first was rounded as it was moved.
    if given is None and sample.n_rows > 2 * speed.KMEANS_SEEDING_ROWS:
        centres = split_and_merged(sample, lloyd_steps(sample, centres, sample, 5, 0.0).centres)
    if given is None and sample.n_rows < rows.n_counted / 2:
        centres = lloyd_steps(sample, centres, sample, 30, 1e-4 * inertia).centres
    if given is None:  # Starts that tie would otherwise number the same clusters by their rounding.
        centres = xp.take(centres, order_along_a_line(xp, centres[0, ...]), axis=1)
    clusters = lloyd_steps(rows, centres, sample, most_steps, tol * inertia)
    if not rows.uses_float32:
        return Fit(clusters, rows, origin)
    usual = float(_inertias(sample.in_float64(), clusters.centres)[0]) / sample.total_weight
    if is_blurred(rows, clusters.centres, usual):  # The start was too rough to show it.
        rows, steps = rows.in_float64(), clusters.n_steps
        if steps < most_steps:
            sample = coreset(rows, size, rng)
            clusters = lloyd_steps(
                rows, clusters.centres, sample, most_steps - steps, tol * usual * rows.total_weight
            )
            clusters = clusters._replace(n_steps=steps + clusters.n_steps)
    return Fit(clusters, rows, origin)


def _inertias(rows: Rows, centres: Array) -> Array:
    return rows.xp.matmul(
        rows.weights(), rows.xp.cast(nearest_squares(rows, centres), rows.xp.double)
    )


def is_blurred(rows: Rows, centres: Array, usual_square: float) -> bool:
    """Whether the rows are in float32, whose products could mistake a row's nearest centre."""
    xp = rows.xp
    if not rows.uses_float32:
        return False
    farthest = float(xp.max(xp.vecdot(centres, centres)))
    return not (xp.eps(rows.dtype) * farthest <= _BLUR * usual_square and 1e-25 < farthest < 1e30)
