"""Each fitted row's distance from a fit without it, which stands in for that of a fresh row.

A fresh measurement has no copy in the fit, so a row leaves with all its weight and all its copies.
But rows of counts or categories recur by chance, and fresh ones will too: there one observation
leaves.
"""

import math
from typing import NamedTuple

from xpml.backend import Array, Namespace, move
from xpml.backend.matrices import minus
from xpml.backend.random import generator
from xpml.data import Block, Rows
from xpml.objectives.mixture import Density

_SAME_KEY = 1e-12  # Keys of copies differ by float64's rounding; those of N rows by about 1 / N².
_PARTS = 8  # Sets of columns. Two already tell measurements from counts; dummies need more.
_BEYOND_CHANCE = 10.0  # Copies meet so many times as often as chance would have them.
_RICH = 0.25  # A part with so many values for each distinct row is a measurement.
_RAREST = 0.1  # Chance ties fewer of the rows at the least count; a balanced design ties all.
_FEWEST_DISTINCT = 10  # Fewer rows than this are more likely levels than measurements.
# In median row weights: the most that counts as one observation, and the weight above which a row
# of leverage 1 is a level that recurs.
_HEAVIEST, _RECURRING = 10.0, 3.0
_ALONE = 0.99  # A leverage above this is 1, but for rounding and the covariance's floor.


class LeftOut(NamedTuple):
    """The distances of a sample of rows."""

    distances: Array
    weights: Array
    n_observations: float  # In the sample.
    n_distinct: float = math.inf  # In all the rows, if their weights or repeats are mere copies.

    @classmethod
    def of(cls, gaussian: Density, rows: Rows, most: int, total_weight: float) -> "LeftOut":
        """From at most so many of the rows, which stand for `total_weight` of the fitted ones."""
        xp = rows.xp
        rows = rows.in_float64() if gaussian.needs_float64 or not rows.is_dense else rows
        left_out, n = gaussian.left_out_distances(rows.dtype), rows.n_features
        direction = move(generator(0).normal(size=n), xp) / gaussian.scale / n**0.5

        def keys_of(X: Array, direction: Array = direction) -> Array:
            """A number for each row that only its copies share."""
            return xp.matmul(minus(xp, X, gaussian.mean, xp.double), direction)

        def one_out(block: Block) -> Array:
            weight = xp.cast(block.shares(xp)[:, 0], xp.double)
            measures = left_out(block.X, xp.minimum(weight, 1.0))
            return xp.stack([keys_of(block.X), weight, *measures], axis=1)

        found = rows.map_sample(one_out, most)
        keys, weights, distances, limits = (found[:, j] for j in range(4))
        one_by_one = cls(distances, weights, float(xp.sum(xp.maximum(weights, 1.0))))
        if xp.all(weights <= 1) and xp.all(_starts(xp, xp.sort(keys, stable=False))):
            return one_by_one
        firsts, totals = _grouped(xp, keys, weights)
        by_part = xp.one_hot(xp.arange(n) * min(n, _PARTS) // n, min(n, _PARTS), xp.double)
        parts = rows.map_sample(lambda block: keys_of(block.X, by_part * direction[:, None]), most)
        is_chance = totals.shape[0] < _FEWEST_DISTINCT or _is_chance(xp, parts, weights, totals)
        if is_chance and not _is_multiplied(xp, weights, totals, n):
            return one_by_one

        ends = xp.concat([firsts[1:], xp.full(1, math.inf, dtype=xp.double)])

        def group_of(keys: Array) -> Array:
            nudged = keys + _SAME_KEY / 2 * (1 + xp.abs(keys))
            return xp.searchsorted(ends, nudged, side="right")

        groups, scale = group_of(keys), total_weight / xp.sum(weights)
        sampled = xp.take(totals, groups)
        whole = weights + (sampled - weights) * scale  # The sample shows its share of the copies.
        least = xp.min(whole) + 0 * whole
        leaving = least if is_chance else _leaving(xp, whole, limits, totals * scale)
        by_group = xp.bincount(groups, leaving * weights, totals.shape[0]) / totals

        def all_out(block: Block) -> Array:
            return left_out(block.X, xp.take(by_group, group_of(keys_of(block.X))))[0]

        observations = round(float(xp.sum(weights / xp.minimum(leaving, sampled))), 6)
        distinct = round(float(scale * xp.sum(weights / leaving)))
        return cls(rows.map_sample(all_out, most), weights, observations, distinct)


def _starts(xp: Namespace, rising: Array) -> Array:
    """Whether each key differs from the one before."""
    is_new = rising[1:] - rising[:-1] > _SAME_KEY * (1 + xp.abs(rising[1:]))
    return xp.concat([xp.ones(1, dtype=xp.bool), is_new])


def _grouped(xp: Namespace, keys: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct keys, rising, and the total weight of each."""
    order = xp.argsort(keys, stable=False)
    is_first = _starts(xp, rising := xp.take(keys, order))
    groups, firsts = xp.cumulative_sum(xp.astype(is_first, xp.int64)) - 1, rising[is_first]
    return firsts, xp.bincount(groups, xp.take(weights, order), firsts.shape[0])


def _median(xp: Namespace, values: Array) -> Array:
    return xp.sort(values, stable=False)[values.shape[0] // 2]


def _leaving(xp: Namespace, whole: Array, limits: Array, totals: Array) -> Array:
    """How much of the `whole` weight of a row and its copies is one observation."""
    median = _median(xp, totals)
    # A row that alone spans a direction and yet recurs is a level, which fresh rows have too.
    is_level = (whole > _ALONE * limits) & (whole > _RECURRING * median)
    return xp.where(is_level, median, xp.minimum(whole, _HEAVIEST * median))


def _is_multiplied(xp: Namespace, weights: Array, totals: Array, n: int) -> bool:
    """Whether the rarest rows were each seen once, and then all weighted or repeated alike."""
    least = float(xp.min(totals))
    rarest = int(xp.count_nonzero(totals < 1.001 * least))
    count = totals.shape[0]
    is_balanced = rarest > (1 - _RAREST) * count and count <= 2 * n  # Levels with equal shares.
    is_many = rarest > max(_RAREST * count, 2)
    return is_many and not is_balanced and least > 1.001 * min(float(xp.min(weights)), 1)


def _is_chance(xp: Namespace, parts: Array, weights: Array, totals: Array) -> bool:
    """Whether every part of a row has few values, or rows meet about as often as their parts."""

    def meeting(totals: Array) -> float:
        return float(xp.sum((totals / xp.sum(totals)) ** 2))

    # Where some rows are far commoner than most, only nearly distinct values outweigh that.
    is_skewed = xp.max(totals) > _HEAVIEST * _median(xp, totals)
    enough = (1 - _RICH if is_skewed else _RICH) * totals.shape[0]
    ratio, most_values = meeting(totals), 0
    for j in range(parts.shape[1]):
        its_totals = _grouped(xp, parts[:, j], weights)[1]
        ratio, most_values = ratio / meeting(its_totals), max(most_values, its_totals.shape[0])
        if ratio > _BEYOND_CHANCE and most_values > enough:
            return False
    return True
