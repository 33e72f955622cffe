"""Moments kept as a square root of the scatter, which loses no digits to ill conditioning."""

from dataclasses import dataclass

from xpml.backend import Array, Namespace, namespace_of
from xpml.data import Block, Rows
from xpml.files.fields import Fields
from xpml.linalg.gram_root import gram_root
from xpml.linalg.moments import (
    DOUBLE_CONDITION,
    Moments,
    moments,
    padded_factors,
    pooled,
    precise_moments,
)

#: Up to this condition, the normal equations need no correction on rows that are gone.
STREAM_CONDITION = DOUBLE_CONDITION / 100


@dataclass(frozen=True)
class ScatterRoot:
    """`Moments` of n features and k targets, with `scatter = root[:, :n].T @ root`."""

    weight: float
    mean: Array
    root: Array  # (at most n, n + k)
    rounding: Array

    @staticmethod
    def declare(fields: Fields, n: int, k: int) -> None:
        fields["weight"].positive()
        fields["mean"].floats(n + k)
        root = fields["root"]
        root.require(root.floats(None, n + k).shape[0] <= n, f"at most {n} rows")
        fields["rounding"].floats(n)

    @property
    def xp(self) -> Namespace:
        return namespace_of(self.mean)

    def __add__(self, other: "ScatterRoot") -> "ScatterRoot":
        xp = self.xp
        weight, mean, gap = pooled(self.weight, self.mean, other.weight, other.mean)
        root = self._compressed(xp, [self.root, other.root, gap[None, :]])
        return ScatterRoot(weight, mean, root, xp.maximum(self.rounding, other.rounding))

    def for_model(self, has_intercept: bool) -> "ScatterRoot":
        """A model without an intercept needs the scatter about 0, not about the mean."""
        if has_intercept:
            return self
        xp = self.xp
        root = self._compressed(xp, [self.weight**0.5 * self.mean[None, :], self.root])
        return ScatterRoot(self.weight, xp.zeros_like(self.mean), root, self.rounding)

    def scaled(self, factors: Array) -> "ScatterRoot":
        """The summary with each feature times its factor."""
        both = padded_factors(factors, self.mean)
        return ScatterRoot(self.weight, self.mean * both, self.root * both, self.rounding * factors)

    def padded_root(self) -> Array:
        """The root, with a row of zeros if it has none, which LAPACK would refuse."""
        root, xp = self.root, self.xp
        return root if root.shape[0] else xp.zeros((1, root.shape[1]), dtype=xp.double)

    def diagonal(self) -> Moments:
        """The features' plain moments, without the products between columns."""
        xp, root = namespace_of(self.mean), self.root[:, : self.rounding.shape[0]]
        squares = xp.sum(root * root, axis=0)
        return Moments(self.weight, self.mean, squares, self.rounding, xp.eps(xp.double))

    def squared(self) -> Moments:
        """The plain moments."""
        xp, n = namespace_of(self.mean), self.rounding.shape[0]
        scatter = xp.matmul(self.root[:, :n].T, self.root)
        return Moments(self.weight, self.mean, scatter, self.rounding, xp.eps(xp.double))

    def _compressed(self, xp: Namespace, parts: list[Array]) -> Array:
        root = xp.qr_triangle(xp.concat(parts))
        return root[: min(root.shape[0], self.rounding.shape[0]), :]


Summary = Moments | ScatterRoot


def declare_summary(resuming: Fields, attribute: str, n: int, k: int) -> None:
    """Either kind of summary, or none."""
    if resuming.has(("scatter_root", attribute), ScatterRoot):
        resuming["scatter_root", attribute].record(ScatterRoot, n, k)
    else:
        resuming.nullable("moments", attribute).record(Moments, n, k, False)


def scatter_root(summary: Moments | ScatterRoot, rows: Rows | None = None) -> ScatterRoot:
    """The summary in root form. Ill-conditioned moments need the `rows` that they came from."""
    if isinstance(summary, ScatterRoot):
        return summary
    xp, n = namespace_of(summary.mean), summary.rounding.shape[0]
    varies = xp.astype(summary.squares > 0, xp.double)

    def centred(block: Block) -> tuple[Array, Array | None]:
        y = None if block.y is None else block.y - summary.mean[n:]
        if block.weight is None:
            return block.X, y
        root_weight = xp.sqrt(block.weight)[:, None]
        return block.X * varies * root_weight, None if y is None else y * root_weight

    source = (rows.but(dtype=xp.double, shift=summary.mean[:n]), centred) if rows else None
    root = gram_root(xp, summary.scatter, source)
    return ScatterRoot(summary.weight, summary.mean, root, summary.rounding)


def extended(summary: Moments | ScatterRoot | None, rows: Rows) -> Moments | ScatterRoot:
    """The summary with these rows added."""
    if rows.n_features > 4 * rows.square_limit:
        raise ValueError(
            f"partial_fit keeps an n × n summary, which is too large for {rows.n_features:,} "
            "features that are stored like these: use fit."
        )
    rows, first = rows.in_float64(), None
    if isinstance(summary, Moments) or (summary is None and not rows.is_wide):
        first = moments(rows)
        total = first if summary is None else summary + first
        if total.is_conditioned(STREAM_CONDITION):
            return total
    # Later rows may depend on any direction, however weak it is in this batch.
    batch = scatter_root(summarise(rows, first))
    joined = batch if summary is None else scatter_root(summary) + batch
    if joined.root.shape[0] == rows.n_features:
        squared = joined.squared()
        return squared if squared.is_conditioned(STREAM_CONDITION) else joined
    return joined


def is_worth_keeping(rows: Rows) -> bool:
    """Whether a summary of wide rows, which is as large as they are, is small all the same."""
    return rows.n_rows * rows.n_features <= 1 << 18


def summarise(rows: Rows, first: Moments | None = None) -> Moments | ScatterRoot:
    """The cheapest summary that keeps even the weakest direction. `first` is `moments(rows)`."""
    xp = rows.xp
    if rows.is_wide:
        return _few_rows(rows.in_float64())
    found = precise_moments(rows, first)
    if found.eps > xp.eps(xp.double) or found.is_conditioned(DOUBLE_CONDITION):
        return found
    return scatter_root(found, rows)


def _few_rows(rows: Rows) -> ScatterRoot:
    """Rows that are fewer than their features are their own root, once centred."""
    xp = rows.xp
    features = moments(rows.features(), diagonal=True)
    block = rows.but(shift=features.mean).block(0, rows.n_rows)
    root_weight = xp.sqrt(block.shares(xp))
    joint = root_weight * (block.X if block.y is None else xp.concat([block.X, block.y], axis=1))
    # Centring leaves no part along `level`. A Householder reflection makes that the first row.
    level = root_weight / features.weight**0.5
    along = xp.matmul(level.T, joint)[0, :]
    root = joint[1:, :] - level[1:, :] * ((along + joint[0, :]) / (1 + level[0, 0]))
    mean = xp.concat([features.mean, along[rows.n_features :] / features.weight**0.5])
    return ScatterRoot(features.weight, mean, root, features.rounding)


def by_qr(summary: ScatterRoot, l2: float, basis: Array) -> tuple[Array, Array]:
    """The ridge slopes within an orthonormal `basis` of the rows' span; and an inverse root.

    That is the B for which BBᵀ is the (pseudo-)inverse of scatter + λI.
    """
    xp, root, (n, rank) = summary.xp, summary.padded_root(), basis.shape
    stack = xp.concat([xp.matmul(root[:, :n], basis), root[:, n:]], axis=1)
    if l2 and rank:
        stack = xp.concat([stack, l2**0.5 * xp.eye(rank, stack.shape[1], dtype=xp.double)])
        # With the heaviest rows first, a column that λ outweighs keeps its digits.
        stack = xp.take(stack, xp.argsort(-xp.max(xp.abs(stack[:, :rank]), axis=1)), axis=0)
    R = xp.qr_triangle(stack)[:rank, :]
    if rank:
        basis = xp.matmul(basis, xp.invert_triangle(R[:, :rank].T).T)
    return xp.matmul(basis, R[:, rank:]), basis
