"""Dot products of table rows: for given pairs, or the best few of all, in bounded memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpml.backend import Array, Namespace, elementwise
from xpml.data import Block, Rows

_LEAST_INTEREST = 0.01  # Among items that a user is unlikely to choose, the rating decides.
_LIKING_POWER = 0.4  # A rating one deviation higher is worth 1.5 times the interest.

#: From a slice of the queries to the (query within it, candidate) places that may not be chosen.
Exclusions = Callable[[slice], tuple[Array, Array]]


def _slices(xp: Namespace, count: int, row_bytes: int, at_least: int = 1) -> list[slice]:
    size = xp.block_rows(count, 0, row_bytes, at_least)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def pair_scores(
    xp: Namespace, users: Array, items: Array, who: Array, what: Array, has_biases: bool
) -> Array:
    """For each pair of table rows, their product; or the factors' product plus both biases."""

    def score(block: Block) -> Array:
        user, item = xp.take(users, block.X[:, 0], axis=0), xp.take(items, block.note, axis=0)
        if not has_biases:
            return xp.vecdot(user, item)
        return xp.vecdot(user[:, :-1], item[:, :-1]) + user[:, -1] + item[:, -1]

    return Rows(xp, who[:, None], who.dtype, note=what).map(score, scratch=3 * users.shape[1])


class Products(NamedTuple):
    """A score for each query and candidate: the product of their rows."""

    queries: Array
    candidates: Array

    def of(self, xp: Namespace, part: slice) -> Array:
        return xp.matmul(self.queries[part, :], self.candidates.T)


@elementwise
def _blended(xp: Namespace, interest: Array, liking: Array) -> Array:
    """Both parts stay positive, so that neither can reverse the other's order."""
    scores = xp.maximum(interest, 0.0)
    scores += _LEAST_INTEREST
    liking = xp.minimum(liking, 4.0)
    liking *= _LIKING_POWER
    scores *= xp.exp(liking)
    return scores


def best_matches(
    xp: Namespace,
    products: Products,
    n: int,
    excluded: Exclusions | None,
    liking: Products | None = None,
) -> tuple[Array, Array, Array]:
    """Each query's `n` largest products, falling: the query, the candidate and the product.

    `liking` is a predicted rating, in deviations from the usual one, to blend them with.
    """
    queries, candidates = products
    count, n = candidates.shape[0], min(n, candidates.shape[0])
    if not (count and queries.shape[0]):
        nothing = xp.zeros(0, dtype=xp.int64)
        return nothing, nothing, xp.zeros(0, dtype=queries.dtype)
    xp.require_memory(48 * n * queries.shape[0], "The result", "ask for fewer at a time")

    def best(part: slice) -> tuple[Array, Array]:
        scores = products.of(xp, part)
        if liking is not None:
            scores = _blended(xp, scores, liking.of(xp, part))
        if excluded:
            xp.put(scores, excluded(part), -math.inf)
        return _largest(xp, scores, n)

    at_least = min(max((1 << 22) // count, 1), 64)
    parts = _slices(
        xp,
        queries.shape[0],
        count * xp.itemsize(queries.dtype) * (1 + 2 * (liking is not None)),
        at_least,
    )
    with xp.parallel(count * queries.shape[0]):
        found = list(xp.each(best, parts, 8))
    winners, scores = (xp.reshape(xp.concat(column), (-1,)) for column in zip(*found, strict=True))
    places = xp.nonzero(scores > -math.inf)[0]
    return places // n, xp.take(winners, places), xp.take(scores, places)


def _largest(xp: Namespace, scores: Array, n: int) -> tuple[Array, Array]:
    """Each row's n best columns and their scores, without sorting the row.

    The columns are dealt into groups. The best n all lie in the n groups with the best maxima, so
    only the maxima and those groups are searched further.
    """
    rows, count = scores.shape
    depth = min(count // (4 * n), 16)
    if depth < 3:
        order = xp.argsort(-scores, axis=1, stable=False)[:, :n]
        return order, xp.take_along_axis(scores, order, axis=1)
    groups = count // depth
    maxima = xp.max(xp.reshape(scores[:, : depth * groups], (rows, depth, groups)), axis=1)
    members = _largest(xp, maxima, n)[0][:, :, None] + groups * xp.arange(depth)
    rest = xp.broadcast_to(xp.arange(depth * groups, count), (rows, count - depth * groups))
    places = xp.concat([xp.reshape(members, (rows, -1)), rest], axis=1)
    shortlist = xp.take_along_axis(scores, places, axis=1)
    order = xp.argsort(-shortlist, axis=1, stable=False)[:, :n]
    return xp.take_along_axis(places, order, axis=1), xp.take_along_axis(shortlist, order, axis=1)
