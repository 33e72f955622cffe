"""The base of every estimator."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from xpml.backend import (
    HOST,
    Array,
    Namespace,
    fitting_namespace,
    move,
    named_namespace,
    namespace_of,
)
from xpml.backend.sparse import SparseMatrix
from xpml.base import sklearn_protocol
from xpml.base.routing import Routing
from xpml.base.saving import Saved
from xpml.data import Block, Rows, chunks
from xpml.data.arrays import Names, Table, as_numbers, working_dtype
from xpml.data.headers import doubt_row_numbers
from xpml.data.indexes import require_aligned
from xpml.data.sources import rows_of
from xpml.data.tables import names_array, read_table


class AllOrNothing:
    """A context that puts a model's attributes back if it ends in an error."""

    def __init__(self, model: object) -> None:
        self._model, self._before = model, dict(vars(model))

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None:
            self._model.__dict__ = self._before


class Estimator(Saved, Routing):
    """Attributes that end in `_` came from a fit."""

    _kind: ClassVar[str | None] = None
    _takes_sparse: ClassVar[bool] = False
    _least_level_share: ClassVar[float] = 0.0  # For a `TableEncoder` that comes just before.
    _takes_raw: ClassVar[bool] = False  # Text and missing values.

    backend: str | None
    dtype: Any
    n_features_in_: int
    feature_names_in_: Array
    #: Set by a fit on float32 whose result float32 cannot hold, which then predicts in float64.
    _needs_float64_ = False

    def __sklearn_tags__(self) -> Any:
        return sklearn_protocol.tags(self._kind, self._takes_sparse, self._takes_raw)

    def __sklearn_is_fitted__(self) -> bool:
        return self._anchor in vars(self)

    # Moving and copying

    def to(self, backend: str) -> Self:
        """A copy whose fitted arrays live on "numpy" or "cupy"."""
        xp = named_namespace(backend)
        moved = Estimator.__copy__(self)
        for name, value in self._fitted().items():
            setattr(moved, name, copy.deepcopy(move(value, xp)))
        return moved

    def __getstate__(self) -> dict[str, Any]:
        """Pickles hold NumPy arrays, so that they open on a machine without a GPU."""
        return vars(self) | move(self._fitted(), HOST)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))  # Not by way of `__getstate__`, which leaves the GPU.
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    # Fitting and predicting

    @contextmanager
    def _fitting(self, X: Any, sample_weight: Any = None, resume: bool = False) -> Iterator[Rows]:
        """Check X, and give its rows on the chosen backend. On any error, nothing has changed.

        With `resume`, an earlier fit's results move to that backend and X must match them.
        Otherwise they are forgotten. Fits replace attributes, and never write into them.
        """
        with AllOrNothing(self):
            resume = resume and self.__sklearn_is_fitted__()
            indexes = require_aligned(X=X, sample_weight=sample_weight)
            X, names = self._matching_table(X) if resume else self._table(X)
            n_values = X.n_stored if isinstance(X, SparseMatrix) else math.prod(X.shape)
            xp = fitting_namespace(self.backend, namespace_of(chunks.example(X)), n_values)
            with xp.active():
                if resume and namespace_of(self._anchor_array()) is not xp:
                    vars(self).update(move(self._fitted(), xp))
                elif not resume:
                    self._forget()
                    self._keep_columns(X.shape[1], names)
                    doubt_row_numbers(names)
                rows = rows_of(xp, X, working_dtype(xp, self.dtype, X), names)
                rows.indexes = indexes
                rows = rows.kept_near().weighted(sample_weight)
                if not 1e-15 < rows.heaviest < 1e15:
                    rows = rows.in_float64()  # Products would leave float32's range.
                with rows.parallel():
                    yield rows

    def _keep_columns(self, count: int, names: Names) -> None:
        self.n_features_in_ = count
        if names is not None:
            self._columns_ = [str(name) for name in names]
            if all(isinstance(name, str) for name in names):
                self.feature_names_in_ = names_array(names)

    def _kept_as(self, rows: Rows, needs_float64: bool) -> Rows:
        """The rows in the float that the results are to be kept in."""
        vars(self).pop("_needs_float64_", None)
        if not needs_float64 or not rows.uses_float32:
            return rows
        self._needs_float64_ = True
        return rows.in_float64()

    def _adds_nothing(self, sample_weight: Any) -> bool:
        """Whether a batch for an already fitted model has only weights of 0."""
        if (
            sample_weight is None
            or chunks.is_chunked(sample_weight)
            or not self.__sklearn_is_fitted__()
        ):
            return False
        weight = as_numbers(sample_weight, "sample_weight")
        with (xp := namespace_of(weight)).active():
            return 0 not in weight.shape and not xp.any(weight)

    def _last_summary(self) -> Any:
        """The summary of the rows so far, for an exact `partial_fit`; `None` at the first call."""
        if getattr(self, "_summary_", True) is None:
            raise ValueError(
                "The last fit kept no summary of its rows, because it was iterative or X was "
                "large and wide: give every batch to partial_fit, on a new model."
            )
        return getattr(self, "_summary_", None)

    def _forget(self) -> None:
        """Drop the results of any earlier fit."""
        for name in self._fitted():
            delattr(self, name)

    def _table(self, X: Any, expected: Names = None) -> Table:
        return read_table(X, expected=expected, sparse=self._takes_sparse, lazy=True)

    def _matching_table(self, X: Any) -> Table:
        """X, which must have the columns of the fit."""
        table = self._table(X, self.__dict__.get("_columns_"))
        self._require_width(table.values.shape[1])
        return table

    def _require_width(self, count: int) -> None:
        if count != self.n_features_in_:
            raise ValueError(
                f"X has {count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: pass the columns that it was fitted on."
            )

    def _anchor_array(self) -> Array:
        anchor = self.__dict__[self._anchor]
        return anchor[0] if type(anchor) is list else anchor

    def _namespace_for(self, X: Array) -> tuple[Namespace, Array]:
        """Where a fitted model computes on X, and the array that stands for the model."""
        anchor = self._anchor_array()
        model, home = namespace_of(anchor), namespace_of(chunks.example(X))
        return model if model.on_gpu and not home.on_gpu else home, anchor

    @contextmanager
    def _reading(self, X: Any, sample_weight: Any) -> Iterator[tuple[Rows, Namespace]]:
        """X in float64, for passes that leave the model as it is; and where answers belong."""
        self._require_fitted()
        indexes = require_aligned(X=X, sample_weight=sample_weight)
        X, names = self._matching_table(X)
        with (xp := self._namespace_for(X)[0]).active():
            rows = rows_of(xp, X, xp.double, names).kept_near().weighted(sample_weight)
            rows.indexes = indexes
            with rows.parallel():
                yield rows, namespace_of(chunks.example(X))

    def _map_rows(
        self,
        X: Any,
        prepare: Callable[[Rows], Callable[[Block], Array]],
        scratch: int,
        at_least: int = 1,
        out: Any = None,
    ) -> Array:
        """Apply the block formula `prepare(rows)` to X, and answer in X's array type and float.

        A `Table` is taken as it is, without matching it to the fit's columns.
        """
        self._require_fitted()
        X, names = X if isinstance(X, Table) else self._matching_table(X)
        if out is not None and chunks.is_chunked(X):
            raise TypeError("out cannot take a lazy result: write that with dask.array.store.")

        def answer(first_row: int, X: Array) -> Array:
            home, (xp, anchor) = namespace_of(X), self._namespace_for(X)
            dtype = xp.double if self._needs_float64_ else working_dtype(xp, self.dtype, X, anchor)
            is_quantity = self._needs_float64_ and self._kind == "regressor"
            answer_dtype = xp.double if is_quantity else working_dtype(xp, None, X)
            with xp.active():
                rows = rows_of(xp, X, dtype, names, first_row)
                formula = prepare(rows)

                def finished(block: Block) -> Array:
                    found = formula(block)
                    return xp.cast(found, answer_dtype) if found.dtype == rows.dtype else found

                return rows.map(finished, scratch=scratch, at_least=at_least, onto=home, out=out)

        return chunks.mapped(answer, X)
