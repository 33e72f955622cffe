"""The products of n features up to some degree, in the order of scikit-learn."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, combinations_with_replacement

from xpml.backend import HOST, Array, Namespace, move
from xpml.files.fields import Fields

MAX_DEGREE = 1000  # A stated limit: past it, even 2 to that power nears overflow.
MAX_OUTPUTS = 50_000_000  # A stated limit: 400 MB a row.


@dataclass(frozen=True)
class Monomials:
    """With `is_distinct`, no product repeats a feature. With `has_bias`, the first is 1."""

    n_features: int
    degree: int
    is_distinct: bool
    has_bias: bool

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        fields["n_features"].whole(n, n)
        fields["degree"].whole(1)
        fields["is_distinct"].flag()
        fields["has_bias"].flag()

    def __post_init__(self) -> None:
        if self.degree > MAX_DEGREE:
            raise ValueError(f"degree must be at most {MAX_DEGREE}, not {self.degree}.")
        if self.count > MAX_OUTPUTS:
            raise ValueError(
                f"degree={self.degree} of {self.n_features:,} features gives about "
                f"1e{math.log10(self.count):.0f} columns of 8 bytes a row, above the memory limit "
                f"of {MAX_OUTPUTS:,}: lower the degree, reduce the features with PCA first, or use "
                "a neural network."
            )

    @cached_property
    def _counts(self) -> list[int]:
        n, degrees = self.n_features, range(1, self.degree + 1)
        return [math.comb(n if self.is_distinct else n + d - 1, d) for d in degrees]

    @property
    def count(self) -> int:
        return self.has_bias + sum(self._counts)

    def powers(self) -> Iterator[Counter[int]]:
        """For each product, the exponent of each feature in it."""
        choose = combinations if self.is_distinct else combinations_with_replacement
        degrees = range(1 - self.has_bias, self.degree + 1)
        return map(Counter, chain(*(choose(range(self.n_features), d) for d in degrees)))

    @cached_property
    def _factors(self) -> list[tuple[Array, Array]]:
        """For each degree from 2: each term's first feature, and the rest as a term of one less."""
        features = firsts = HOST.arange(self.n_features)
        factors = []
        for count in filter(None, self._counts[1:]):
            # Feature j multiplies every term of the last degree that starts at j or later.
            side, before = "right" if self.is_distinct else "left", firsts.shape[0]
            ends = HOST.cumulative_sum(before - HOST.searchsorted(firsts, features, side=side))
            places = HOST.arange(count)
            firsts = HOST.searchsorted(ends, places, side="right")
            factors.append((firsts, before - (ends[firsts] - places)))
        return factors

    def formula(self, xp: Namespace) -> Callable[[Array], Array]:
        """The function from a block of X to its products."""
        factors = move(self._factors, xp)

        def products(X: Array) -> Array:
            # On the transpose, each product is one long run of memory.
            terms = [features := xp.take(X.T, xp.arange(self.n_features), axis=0)]
            for firsts, rests in factors:
                terms.append(xp.take(features, firsts, axis=0))
                terms[-1] *= xp.take(terms[-2], rests, axis=0)
            bias = xp.ones((int(self.has_bias), X.shape[0]), dtype=X.dtype)
            return xp.concat([bias, *terms]).T

        return products
