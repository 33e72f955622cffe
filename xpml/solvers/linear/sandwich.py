"""The middle of the robust covariance H⁻¹ (Σ s sᵀ) H⁻¹, where s is a row's or a group's gradient.

It is summed in the coordinates in which H is the identity, so it is well conditioned.
"""

from dataclasses import dataclass
from functools import partial

from xpml.backend import HOST, Array, Namespace, move, namespace_of
from xpml.data import Block, Rows, chunks
from xpml.data.labels import Labels
from xpml.objectives.linear_model import logits
from xpml.objectives.losses import Loss


@dataclass(frozen=True)
class Scores:
    """The gradients of rows, whitened by B. Both θ and B act on the rows as they are given."""

    xp: Namespace
    loss: Loss
    theta: Array
    B: Array
    class_factors: list[float]  # The class weights of y = 0 and 1, which are not repeated rows.

    def __call__(self, block: Block) -> Array:
        xp, z = self.xp, logits(self.xp, self.theta, block.X)
        return logits(xp, self.B, block.X) * self.loss.evaluate(xp, z, block.y[:, :1])[1]

    def class_factor(self, block: Block) -> Array:
        first, second = self.class_factors
        return first + (second - first) * block.y[:, :1]


def by_row(rows: Rows, scores: Scores) -> Array:
    """Σ w s sᵀ over the rows."""
    xp = rows.xp

    def products(block: Block) -> Array:
        found = scores(block)
        if block.weight is not None:
            found = found * xp.sqrt(block.weighted(scores.class_factor(block)))
        return xp.gram(found)

    return rows.sum(products, scratch=2 * scores.B.shape[1], at_least=256)


def by_group(rows: Rows, scores: Scores, groups: Labels) -> tuple[Array, float]:
    """Σ S Sᵀ over the groups, with S = Σ w s over a group's rows; and m without class weights."""
    xp, sizes = rows.xp, move(HOST.asarray(groups.totals(None)), rows.xp)
    rows = rows.but(y=chunks.mapped(_beside, rows.y, groups.codes))
    summarise = partial(_group_sums, scores, sizes)
    scratch = 5 * scores.B.shape[1]
    if not rows.is_local:
        found, count = rows.sum(summarise, scratch=scratch, at_least=256)
        return found.products, float(count)

    def in_order(numbers: Block) -> tuple[_GroupSums, Array]:
        return summarise(rows.take(xp.astype(numbers.X[:, 0], xp.int64)))

    # In the order of the groups, only those at a block's two ends are left unfinished. In any
    # other, the unfinished sums could be as large as a dense copy of X.
    order = Rows(xp, xp.argsort(groups.codes, stable=True)[:, None], xp.double)
    found, count = order.sum(in_order, scratch=scratch + 2 * rows.row_size, at_least=256)
    return found.products, float(count)


def _beside(_: int, y: Array, codes: Array) -> Array:
    """The groups ride with the targets, so that they reach every block, on a cluster too."""
    xp = namespace_of(y)
    return xp.concat([xp.cast(y, xp.double), xp.astype(codes[:, None], xp.double)], axis=1)


@dataclass(frozen=True)
class _GroupSums:
    """Σ s sᵀ over the groups whose rows have all been seen, and the sums so far of the others."""

    products: Array
    codes: Array
    sums: Array  # A row for each code: its number of rows so far, then its s.
    sizes: Array  # The rows of each group, in all.

    @classmethod
    def of(cls, codes: Array, parts: Array, sizes: Array) -> "_GroupSums":
        xp, width = namespace_of(parts), parts.shape[1]
        ranked, edge = xp.sort(codes), xp.ones(1, dtype=xp.bool)
        distinct = ranked[xp.concat([edge, ranked[1:] != ranked[:-1]])]
        cells = xp.reshape(
            xp.searchsorted(distinct, codes)[:, None] * width + xp.arange(width), (-1,)
        )
        sums = xp.bincount(cells, xp.reshape(parts, (-1,)), distinct.shape[0] * width)
        codes, sums = distinct, xp.reshape(sums, (-1, width))
        is_whole = sums[:, 0] == xp.take(sizes, codes)
        whole = xp.take(sums, xp.nonzero(is_whole)[0], axis=0)[:, 1:]
        rest, products = xp.nonzero(~is_whole)[0], xp.matmul(whole.T, whole)
        return cls(products, xp.take(codes, rest), xp.take(sums, rest, axis=0), sizes)

    def __add__(self, other: "_GroupSums") -> "_GroupSums":
        xp, products = namespace_of(self.products), self.products + other.products
        codes, sums = xp.concat([self.codes, other.codes]), xp.concat([self.sums, other.sums])
        if self.codes.shape[0] and other.codes.shape[0]:
            joined = self.of(codes, sums, self.sizes)
            products, codes, sums = products + joined.products, joined.codes, joined.sums
        return _GroupSums(products, codes, sums, self.sizes)


def _group_sums(scores: Scores, sizes: Array, block: Block) -> tuple[_GroupSums, Array]:
    xp, codes = scores.xp, block.y[:, 1:]
    parts = xp.concat([xp.ones_like(codes), block.weighted(scores(block))], axis=1)
    count = xp.sum(block.shares(xp) / scores.class_factor(block))
    return _GroupSums.of(xp.astype(codes[:, 0], xp.int64), parts, sizes), count
