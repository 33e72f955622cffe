"""All products of the features up to some degree."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, combinations, combinations_with_replacement
from typing import Any, Self

from xpml.backend import Array, Namespace, move, namespace_of
from xpml.base.transformer import Transformer
from xpml.data import settings
from xpml.data.rows import Block, Rows

_MAX_DEGREE = 1000
_MAX_OUTPUTS = 50_000_000


class PolynomialFeatures(Transformer):
    """Turns (a, b) into (a, b, a², ab, b², ...), in the column order of scikit-learn.

    Args:
        degree: The highest total power.
        interaction_only: Whether to leave out products that repeat a feature.
        include_bias: Whether to start with a column of ones. xpml's models need none.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        n_output_features_: The number of output columns.

    Example:
        >>> import xpml
        >>> xpml.PolynomialFeatures(2).fit_transform([[2, 3]]).tolist()
        [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """

    _anchor = "_bias_"
    degree: int
    interaction_only: bool
    include_bias: bool

    def __init__(
        self,
        degree: int = 2,
        *,
        interaction_only: bool = False,
        include_bias: bool = False,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the number of features of X, of shape (m, n). y and the weights change nothing."""
        with self._fitting(X, sample_weight) as rows:
            xp, n, degree = rows.xp, rows.n_features, settings.integer("degree", self.degree)
            self._is_distinct_ = settings.flag("interaction_only", self.interaction_only)
            biases = int(settings.flag("include_bias", self.include_bias))
            if degree > _MAX_DEGREE:
                raise ValueError(f"degree must be at most {_MAX_DEGREE}, not {degree}.")
            counts = [
                math.comb(n if self._is_distinct_ else n + d - 1, d) for d in range(1, degree + 1)
            ]
            self.n_output_features_ = biases + sum(counts)
            if self.n_output_features_ > _MAX_OUTPUTS:
                raise ValueError(
                    f"degree={degree} of {n:,} features gives about "
                    f"1e{math.log10(self.n_output_features_):.0f} columns of 8 bytes a row, above "
                    f"the memory limit of {_MAX_OUTPUTS:,}: lower the degree, reduce the features "
                    "with PCA first, or use a neural network."
                )
            rows.locate_missing()
            self._bias_ = xp.ones((1, biases), dtype=rows.dtype)
            self._factors_ = list(_factors(xp, n, [c for c in counts[1:] if c], self._is_distinct_))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`fit` on the first batch; later ones only have to match it."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._matching_table(X)
        return self

    def transform(self, X: Any) -> Array:
        """The products for X of shape (m, n), as (m, n_output_features_)."""

        def prepare(rows: Rows) -> Callable[[Block], Array]:
            xp = rows.xp
            factors, bias = move(self._factors_, xp), xp.cast(move(self._bias_, xp), rows.dtype)

            def products(block: Block) -> Array:
                # On the transpose, each product is one long run of memory.
                terms = [features := xp.take(block.X.T, xp.arange(rows.n_features), axis=0)]
                for firsts, rests in factors:
                    terms.append(xp.take(features, firsts, axis=0))
                    terms[-1] *= xp.take(terms[-2], rests, axis=0)
                ones = xp.broadcast_to(bias.T, (bias.shape[1], features.shape[1]))
                return rows.checked(xp.concat([ones, *terms]).T)

            return products

        self._require_fitted()
        return self._map_rows(X, prepare, scratch=3 * self.n_output_features_)

    @property
    def powers_(self) -> Array:
        """The exponent of each feature in each output, (n_output_features_, n)."""
        xp, n = namespace_of(self._bias_), self.n_features_in_
        xp.require_memory(16 * n * self.n_output_features_, "powers_", "use get_feature_names_out")
        with xp.active():
            return xp.asarray(
                [[term[j] for j in range(n)] for term in self._terms()], dtype=xp.int64
            )

    def _terms(self) -> Iterator[Counter[int]]:
        choose = combinations if self._is_distinct_ else combinations_with_replacement
        degrees = range(1 - self._bias_.shape[1], len(self._factors_) + 2)
        return map(Counter, chain(*(choose(range(self.n_features_in_), d) for d in degrees)))

    def _output_names(self, inputs: list[str]) -> list[str]:
        def name(term: Counter[int]) -> str:
            return " ".join(inputs[j] + f"^{power}" * (power > 1) for j, power in term.items())

        return [name(term) or "1" for term in self._terms()]


def _factors(xp: Namespace, n: int, counts: list[int], is_distinct: bool) -> Iterator[list[Array]]:
    """For each degree from 2: each term's first feature, and the term of one less that it times."""
    features = firsts = xp.arange(n)
    for count in counts:
        # Feature j multiplies every term of the last degree that starts at j or later.
        sizes = firsts.shape[0] - xp.searchsorted(
            firsts, features, side="right" if is_distinct else "left"
        )
        ends, places, before = xp.cumulative_sum(sizes), xp.arange(count), firsts.shape[0]
        firsts = xp.searchsorted(ends, places, side="right")
        yield [firsts, before - (xp.take(ends, firsts) - places)]
