"""Models that predict from logits, and the regressors among them."""

import math
from collections.abc import Callable
from typing import Any

from xpml import metrics
from xpml.backend import Array
from xpml.base.estimator import Estimator
from xpml.data import Block, Rows
from xpml.data.headers import with_columns
from xpml.data.indexes import require_aligned
from xpml.data.native import column_names
from xpml.files.fields import Field, Fields
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT
from xpml.objectives.losses import SQUARED, Loss


class Supervised(Estimator):
    """A model that turns rows into logits, one for each output."""

    _takes_sparse = True

    def _logit_formula(self, rows: Rows) -> Callable[[Array], Array]:
        """The function from a block of X to its logits, with the weights placed for `rows`."""
        raise NotImplementedError

    def _n_outputs(self) -> int:
        raise NotImplementedError

    @property
    def _loss(self) -> Loss:
        raise NotImplementedError

    def _with_known_targets(self, rows: Rows, y: Any) -> tuple[Rows, list[float]]:
        """The rows with a y like that of the fit, and the factors on the weights of y = 0 and 1."""
        raise NotImplementedError

    def _first_width(self) -> int:
        """The columns of the weights that X is multiplied by. A block should outweigh those."""
        return self._n_outputs()

    def _scratch(self) -> int:
        """The temporary floats that a row needs on its way to an answer."""
        return SCRATCH_PER_LOGIT * self._n_outputs()

    def _from_logits(self, X: Any, finish: Callable[[Rows, Array], Array]) -> Array:
        def prepare(rows: Rows) -> Callable[[Block], Array]:
            logits = self._logit_formula(rows)

            def formula(block: Block) -> Array:
                z = logits(block.X)
                rows.require_finite(z)
                return finish(rows, z)

            return formula

        self._require_fitted()
        return self._map_rows(X, prepare, self._scratch(), min(4 * self._first_width(), 256))


class Regressor(Supervised):
    """Predicts a vector if it was fitted on one, and otherwise a column for each target."""

    _kind = "regressor"
    _target_shape_: list[int]
    #: The columns of y, if it was a frame with several.
    _target_names_: list[str] | None = None

    @staticmethod
    def _declare_targets(fitted: Fields) -> list[int]:
        """Returns the shape of one row's targets."""
        field = fitted["target_shape", "_target_shape_"]
        field.require(len(shape := field.each(lambda k: k.whole(1))) <= 1, "[] or [targets]")
        fitted.optional("target_names", "_target_names_").each(Field.text, math.prod(shape))
        return shape

    @property
    def _loss(self) -> Loss:
        return SQUARED

    def _with_known_targets(self, rows: Rows, y: Any) -> tuple[Rows, list[float]]:
        return self._with_targets(rows, y), [1, 1]

    def _with_targets(self, rows: Rows, y: Any) -> Rows:
        require_aligned(rows.indexes, y=y)
        names, y = column_names(y), rows.read_targets(with_columns(y, self._target_names_, "y"))
        shape, known = tuple(y.shape[1:]), getattr(self, "_target_shape_", None)
        if known is None:
            self._target_shape_ = list(shape)
            if names is not None and len(names) > 1:
                self._target_names_ = [str(name) for name in names]
        elif math.prod(shape) != math.prod(known):
            raise ValueError(
                f"y has {math.prod(shape)} targets, but the model has {math.prod(known)}."
            )
        return rows.but(y=y if shape else y[:, None])

    def predict(self, X: Any) -> Array:
        """The predictions for X of shape (m, n): (m,), or (m, k) for a matrix of targets."""
        return self._from_logits(X, lambda _, z: z if self._target_shape_ else z[:, 0])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over the targets; NaN if y does not vary."""
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        y = with_columns(y, self._target_names_, "y")
        return metrics.r2(y, self.predict(X), sample_weight)
