"""What users choose: every chosen pair is a 1 with some confidence, and every other pair a 0.

The cost is (Σ c (p − x·θ)² + Σ λ‖x‖² + Σ λ‖θ‖²) / 2 over all pairs. A chosen pair's term is the
(x·θ)² that every pair has, plus (c − 1)(c / (c − 1) − x·θ)², less a constant. That is a weighted
rating, so the sweeps for ratings serve.
"""

from dataclasses import dataclass

from xpml.backend import Array, Namespace, elementwise, namespace_of
from xpml.data.ratings import with_room
from xpml.files.fields import Fields
from xpml.solvers.recommender.als import FactorPenalty
from xpml.solvers.recommender.buckets import Bucket

# Popularity's weight in a user's scores falls from about the first of these after one choice, to 0
# after so many.
_POPULARITY, _ENOUGH = 0.5, 5
_FAINT = 1e-3  # A user whose squared scores add up to less has learnt nothing from the factors.


@dataclass(frozen=True)
class Confidence:
    """c − 1 for a strength s: `alpha` s; or `alpha` √log₂(1 + s / `typical`), given that."""

    alpha: float
    typical: float | None

    @staticmethod
    def declare(fields: Fields) -> None:
        fields["alpha"].positive()
        fields.nullable("typical").positive()

    @classmethod
    def automatic(cls, xp: Namespace, strengths: Array | None, density: float) -> "Confidence":
        """The rarer choices are, the less it says that a pair was not chosen."""
        typical = 1.0
        if strengths is not None:
            typical = float(xp.exp(xp.mean(xp.log(strengths), axis=0)))
        return cls(0.45 / density**0.5, typical)

    def extra(self, xp: Namespace, strengths: Array) -> Array:
        if self.typical is None:
            return xp.maximum(self.alpha * strengths, 1e-5)
        return _logarithmic(xp, strengths, self.alpha, 1 / self.typical)

    def usual_extra(self, xp: Namespace, strengths: Array | None) -> float:
        """Its root mean square, which is what the noise in the choices grows with."""
        if strengths is None:
            return self.alpha
        return float(xp.sqrt(xp.mean(self.extra(xp, strengths) ** 2)))

    def applied(self, xp: Namespace, has_ratings: bool, padding: int, bucket: Bucket) -> Bucket:
        """A bucket as weighted ratings. Strengths are ratings' weights, or clicks' values."""
        strengths = bucket.weights if has_ratings else bucket.values
        is_chosen = xp.astype(bucket.others < padding, bucket.values.dtype)
        extra = self.extra(xp, is_chosen if strengths is None else strengths)
        return bucket._replace(values=(1 + 1 / extra) * is_chosen, weights=extra * is_chosen)


@elementwise
def _logarithmic(xp: Namespace, strengths: Array, alpha: float, unscale: float) -> Array:
    return alpha * xp.sqrt(xp.maximum(xp.log1p(strengths * unscale) * 1.4427, 1e-4))  # To base 2.


def usual_penalty(n_pairs: int, n_users: int, n_items: int, extra: float) -> FactorPenalty:
    """For chosen pairs with about this much `extra` confidence.

    λ shrinks singular values, so it is set as a share of the largest that chance would give. Short
    lists hold less signal and need a larger share; but the strongest direction must survive.
    """
    per_user, per_item = n_pairs / n_users, n_pairs / n_items
    by_chance, strongest = (
        (per_user - 1) ** 0.5 + (per_item - 1) ** 0.5,
        (per_user * per_item) ** 0.5,
    )
    share = min(0.36 + 3.5 / strongest, 0.85)
    usual = (1 + extra) * min(max(share * by_chance, 0.2), 0.6 * strongest)
    return FactorPenalty(usual / ((per_user + 1) * (per_item + 1)) ** 0.25, None, automatic=True)


@dataclass
class Interest:
    """A score is the product of a user's row and an item's. Row 0 is for unknown ids.

    An item's row is [factors, the share of users who chose it]. A user's is [factors, 0]; or, where
    the factors say little, up to 1 for that popularity. Both tables end in spare rows of zeros.
    """

    users: Array
    items: Array
    user_gram: Array  # Of the factors, for `fold_in`.
    item_gram: Array
    confidence: Confidence
    penalty: FactorPenalty

    @staticmethod
    def declare(fields: Fields, n_users: int, n_items: int) -> None:
        items, users = fields["items"], fields["users"]
        rows, width = items.finite(None, None).shape
        items.require(rows > n_items + 1 and width > 1, f"over {n_items + 1} rows of factors")
        users.require(users.finite(None, width).shape[0] > n_users + 1, "a row for each user")
        fields["user_gram"].finite(width - 1, width - 1)
        fields["item_gram"].finite(width - 1, width - 1)
        fields["confidence"].record(Confidence)
        fields["penalty"].record(FactorPenalty)

    @classmethod
    def of(
        cls,
        factors: list[Array],
        counts: list[Array],
        confidence: Confidence,
        penalty: FactorPenalty,
    ) -> "Interest":
        (users, items), xp = factors, namespace_of(counts[0])
        grams = [xp.matmul(table.T, table) for table in factors]
        shares = xp.astype(counts[1], items.dtype) / users.shape[0]
        users = user_rows(
            xp,
            xp.concat([0 * users[:1, :], users]),
            xp.concat([0 * counts[0][:1], counts[0]]),
            grams[1],
        )
        items = xp.concat([items, shares[:, None]], axis=1)
        items = xp.concat([0 * items[:1, :], items])
        users, items = (with_room(table, table.shape[0] + 1) for table in (users, items))
        return cls(users, items, grams[0], grams[1], confidence, penalty)


def user_rows(xp: Namespace, factors: Array, counts: Array, item_gram: Array) -> Array:
    """Users' factors, with the weight of popularity in their scores."""
    squares = xp.vecdot(xp.matmul(factors, item_gram), factors)
    doubt = _POPULARITY * (1 / xp.astype(xp.maximum(counts, 1), factors.dtype) - 1 / _ENOUGH)
    return xp.concat(
        [factors, xp.maximum(xp.maximum(1 - squares / _FAINT, doubt), 0.0)[:, None]], axis=1
    )
