"""All products of the features up to some degree."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Self

from xpml.backend import Array, namespace_of
from xpml.base.saving import declare_features
from xpml.base.transformer import Transformer
from xpml.data import Block, Rows, settings
from xpml.files.fields import Fields
from xpml.objectives.monomials import Monomials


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

    _anchor = "_one_"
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

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        count = fitted["monomials", "_monomials_"].record(Monomials, declare_features(fitted)).count
        fitted["n_output_features", "n_output_features_"].whole(count, count)
        fitted["one", "_one_"].floats(1)  # In the float of the fit.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the number of features of X, of shape (m, n). y and the weights change nothing."""
        with self._fitting(X, sample_weight) as rows:
            self._monomials_ = Monomials(
                rows.n_features,
                settings.integer("degree", self.degree),
                settings.flag("interaction_only", self.interaction_only),
                settings.flag("include_bias", self.include_bias),
            )
            rows.locate_missing()
            self.n_output_features_ = self._monomials_.count
            self._one_ = rows.xp.ones(1, dtype=rows.dtype)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`fit` on the first batch; later ones only have to match it."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._matching_table(X)
        return self

    def transform(self, X: Any, *, out: Any = None) -> Array:
        """The products for X of shape (m, n), as (m, n_output_features_); in `out` if given."""

        def prepare(rows: Rows) -> Callable[[Block], Array]:
            products = self._monomials_.formula(rows.xp)
            return lambda block: rows.checked(products(block.X))

        self._require_fitted()
        return self._transformed(X, prepare, 3 * self.n_output_features_, out=out)

    @property
    def powers_(self) -> Array:
        """The exponent of each feature in each output, (n_output_features_, n)."""
        xp, n = namespace_of(self._one_), self.n_features_in_
        xp.require_memory(16 * n * self.n_output_features_, "powers_", "use get_feature_names_out")
        with xp.active():
            powers = [[term[j] for j in range(n)] for term in self._monomials_.powers()]
            return xp.asarray(powers, dtype=xp.int64)

    def _output_names(self, inputs: list[str]) -> list[str]:
        def name(term: Counter[int]) -> str:
            return " ".join(inputs[j] + f"^{power}" * (power > 1) for j, power in term.items())

        return [name(term) or "1" for term in self._monomials_.powers()]
