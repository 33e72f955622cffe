"""What estimators share that turn rows into other rows."""

from collections.abc import Callable
from typing import Any, Self

from xpml.backend import Array
from xpml.base import sklearn_protocol
from xpml.base.estimator import Estimator
from xpml.data import Block, Rows, settings
from xpml.data.arrays import Table
from xpml.data.frames import OUTPUTS, make_frame
from xpml.data.headers import with_columns
from xpml.data.indexes import require_aligned
from xpml.data.native import column_names
from xpml.data.tables import names_array, read_table


class Transformer(Estimator):
    """Subclasses define `fit`, `transform` and `_output_names`."""

    _kind = "transformer"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        raise NotImplementedError

    def transform(self, X: Any, *, out: Any = None) -> Array:
        raise NotImplementedError

    def _output_names(self, inputs: list[str]) -> list[str]:
        raise NotImplementedError

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X, and return its transform. y is ignored."""
        require_aligned(X=X, y=y)  # The next step of a pipeline gets y, but X without its index.
        return self.fit(X, y, sample_weight).transform(X)

    def _fit_for(self, follower: Estimator, X: Any, sample_weight: Any) -> Any:
        """`fit_transform`, for the next step of a pipeline."""
        return self.fit(X, None, sample_weight)._transform_for(follower, X)

    def _transform_for(self, follower: Estimator, X: Any) -> Any:
        """`transform`, with the names of its columns, for the next step of a pipeline."""
        Z = self.transform(X)
        return Z if column_names(Z) else Table(Z, self.get_feature_names_out().tolist())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output's columns. Unnamed inputs are x0, x1 and so on."""
        self._require_fitted()
        known = getattr(self, "feature_names_in_", None)
        usual = self._input_names() if known is None else known
        inputs = list(usual if input_features is None else input_features)
        if known is not None and inputs != list(known):
            raise ValueError("input_features is not equal to feature_names_in_: leave it out.")
        if len(inputs) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to the {self.n_features_in_} features "
                f"of the fit, not {len(inputs)}."
            )
        return names_array(self._output_names(inputs))

    def _input_names(self) -> list[str]:
        return [f"x{j}" for j in range(self.n_features_in_)]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` give a "pandas" or "polars" frame, or by "default" an array."""
        if settings.choice("transform", transform, *OUTPUTS, None):
            self._sklearn_output_config = {"transform": transform}  # The name that `clone` copies.
        return self

    def _transformed(
        self,
        X: Any,
        prepare: Callable[[Rows], Callable[[Block], Array]],
        scratch: int,
        at_least: int = 1,
        out: Any = None,
    ) -> Any:
        """`_map_rows`, as a frame if one was asked for."""
        Z = self._map_rows(X, prepare, scratch, at_least, out)
        output = self._chosen_output() or sklearn_protocol.transform_output()
        if output == "default" or out is not None:
            return Z
        return make_frame(output, Z, list(self.get_feature_names_out()), like=X)

    def _transformed_table(self, Z: Any) -> Table:
        """Rows in the form that `transform` gives them."""
        outputs = list(self.get_feature_names_out())
        Z = with_columns(Z, outputs, "X", "that transform gives", may_rename=True)
        table = read_table(Z, lazy=True)
        if table.values.shape[1] != len(outputs):
            raise ValueError(
                f"X has {table.values.shape[1]} columns, but transform gives {len(outputs)}: "
                "pass rows that came from it."
            )
        return table
