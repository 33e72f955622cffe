"""Turning a raw table into features."""

from typing import Any, Self

from xpml import speed
from xpml.backend import HOST, Array, fitting_namespace, is_array, move, namespace_of
from xpml.backend.coded import CodedMatrix
from xpml.backend.matrices import written_out
from xpml.base import sklearn_protocol
from xpml.base.estimator import AllOrNothing, Estimator
from xpml.base.saving import declare_features
from xpml.base.transformer import Transformer
from xpml.data import settings
from xpml.data.arrays import Table, is_float32, working_dtype
from xpml.data.encoding.columns import RawTable
from xpml.data.encoding.layout import Layout
from xpml.data.encoding.learning import Choices, learnt, positions
from xpml.data.encoding.report import described, kinds_of
from xpml.data.frames import make_frame
from xpml.data.indexes import require_aligned
from xpml.data.records import is_record
from xpml.data.sources import rows_of
from xpml.data.targets import read_weights
from xpml.extras import optional
from xpml.files.fields import Fields

# With sparse="auto", dummy columns stay dense if they are this few, or take little memory.
_FEW_LEVELS, _MOST_LEVELS, _FEW_VALUES = 64, 1024, 1 << 22


class TableEncoder(Transformer):
    """Turns a table with text, dates and empty cells into a matrix of numbers.

    Numbers stay as they are, with the median in any gap. Text becomes a column for each level, and
    a date a trend and cycles. Ids are dropped. Print a fitted encoder to see what it did.

    Args:
        categorical: The columns to treat as categories whatever they hold, such as integer codes.
        drop: The columns to leave out. Both are names, or positions if X has no names.
        min_count: The rows that a level needs to get a feature; the rest share one. "auto" is 5,
            less under 100 rows, and at least 1% of the rows before a detector in a `Pipeline`.
        drop_first: Whether each category's first level has no feature, as `summary` needs.
        sparse: Whether `transform` gives a SciPy CSR array; "auto" does for very many levels.
        backend: Where the next step of a `Pipeline` gets its rows. Text is read on the host.
        dtype: "float32" or "float64". By default a float32 array stays, and the rest is float64.

    Attributes:
        kinds_: For each column of X: "number", "category", "date" or "dropped".

    Example:
        >>> import xpml
        >>> owners = {"age": [30, None, 50], "pet": ["cat", "Cat ", "dog"]}
        >>> encoder = xpml.TableEncoder().fit(owners)
        >>> encoder.get_feature_names_out().tolist()
        ['age', 'age_missing', 'pet_Cat', 'pet_dog']
        >>> encoder.transform({"age": None, "pet": "dog"}).tolist()
        [[40.0, 1.0, 0.0, 1.0]]
    """

    _anchor = "_layout_"
    _takes_raw = True
    categorical: Any
    drop: Any
    min_count: int | str
    drop_first: bool
    sparse: bool | str
    _layout_: Layout
    _is_large_: bool  # Whether the fit's dummy columns called for a sparse result.

    def __init__(
        self,
        categorical: Any = None,
        drop: Any = None,
        min_count: int | str = "auto",
        drop_first: bool = False,
        sparse: bool | str = "auto",
        *,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        n, field = declare_features(fitted), fitted["layout", "_layout_"]
        names, known = field.record(Layout, n).names, fitted.taken("columns", "_columns_")
        field.require(known in (None, names), "of the columns of the fit")
        fitted["is_large", "_is_large_"].flag()

    @property
    def kinds_(self) -> dict[str, str]:
        self._require_fitted()
        return kinds_of(self._layout_)

    def __str__(self) -> str:
        is_fitted = self.__sklearn_is_fitted__()
        return f"{self!r}: {described(self._layout_)}" if is_fitted else repr(self)

    # Fitting

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn each column's kind, median or levels. A weight of 2 is a row twice; y is ignored.

        X is a frame, a dict of columns, a list of records, or an array.
        """
        self._learn(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit to X, and return its transform. y is ignored."""
        require_aligned(X=X, y=y)
        with AllOrNothing(self):
            return self._output(self._encoded(X, self._learn(X, sample_weight)), X)

    def _learn(self, X: Any, sample_weight: Any, least_share: float = 0.0) -> list[Any]:
        """Returns the columns as far as the fit has read them."""
        require_aligned(X=X, sample_weight=sample_weight)
        columns, labels = (table := RawTable(X)).columns(), table.names
        names = [f"x{j}" for j in range(len(columns))] if labels is None else [*map(str, labels)]
        choices = Choices(
            positions("categorical", self.categorical, names, labels is not None),
            positions("drop", self.drop, names, labels is not None),
            settings.unless_auto(settings.integer, "min_count", self.min_count),
            settings.flag("drop_first", self.drop_first),
            least_share,
        )
        # A bad setting fails the fit, not a later transform.
        self._asks_for_sparse()
        self._dtype_for(X)
        fitting_namespace(self.backend, HOST, 0)
        n_rows = len(columns[0])
        with HOST.active():
            weight = read_weights(sample_weight, HOST, n_rows)
            layout, columns = learnt(columns, names, weight, choices)
        self._forget()
        self._keep_columns(len(names), labels)
        is_many = layout.n_levels > _FEW_LEVELS and layout.n_levels * n_rows > _FEW_VALUES
        self._layout_, self._is_large_ = layout, is_many or layout.n_levels > _MOST_LEVELS
        return columns

    def _asks_for_sparse(self) -> bool | None:
        return settings.flag_or_auto("sparse", self.sparse)

    def _dtype_for(self, X: Any) -> Any:
        if self.dtype is None:
            return HOST.float32 if is_array(X) and is_float32(X) else HOST.float64
        return working_dtype(HOST, self.dtype)

    # Transforming

    def transform(self, X: Any, *, out: Any = None) -> Any:
        """The features of a table or of one record, of shape (m, features); in `out` if given.

        Columns are matched by name. Those that were dropped need not be there.
        """
        self._require_fitted()
        return self._output(self._encoded(X), X, out)

    def _encoded(self, X: Any, columns: list[Any] | None = None) -> CodedMatrix | Array:
        layout, dtype, expected = self._layout_, self._dtype_for(X), vars(self).get("_columns_")
        if columns is None:
            records = [X] if is_record(X) else X if type(X) is list else []
            if (
                expected
                and 0 < len(records) <= speed.FEW_ROWS
                and all(map(layout.has_keys, records))
            ):
                return layout.of_rows(records, layout.names, dtype)
            table = RawTable(X, expected)
            if (places := table.places(expected, layout.used)) is None:
                self._require_width(table.width)
                places = list(range(table.width))
            if table.n_rows <= speed.FEW_ROWS:
                return layout.of_rows(table.rows(), places, dtype)
            stored = table.columns()
            columns = [stored[j] for j in places]
        with HOST.active():
            return layout.of_columns(columns, dtype)

    def _output(self, Z: CodedMatrix | Array, X: Any, out: Any = None) -> Any:
        output = self._chosen_output() or sklearn_protocol.transform_output()
        is_array_wanted, is_sparse = output == "default" and out is None, self._asks_for_sparse()
        if is_sparse and not is_array_wanted:
            raise ValueError("Neither a frame nor out can be sparse: set sparse=False.")
        if is_sparse or (is_sparse is None and is_array_wanted and self._is_large_):
            scipy = optional("scipy.sparse", "stats", "A sparse result, unlike a Pipeline,")
            return (
                Z.compressed().library_matrix if isinstance(Z, CodedMatrix) else scipy.csr_array(Z)
            )
        Z = _written_out(Z, X, out)
        if output == "default" or out is not None:
            return Z
        return make_frame(output, Z, self._layout_.features, like=X)

    def _fit_for(self, follower: Estimator, X: Any, sample_weight: Any) -> Any:
        columns = self._learn(X, sample_weight, follower._least_level_share)
        Z, names = self._handed_to(follower, self._encoded(X, columns), X)
        if self.backend is None:
            return Table(Z, names)
        xp = fitting_namespace(self.backend, namespace_of(Z), Z.shape[0] * self.n_features_in_)
        with xp.active():
            return Table(rows_of(xp, Z, xp.double, names).kept_near().X, names)

    def _transform_for(self, follower: Estimator, X: Any) -> Any:
        self._require_fitted()
        return self._handed_to(follower, self._encoded(X), X)

    def _handed_to(self, follower: Estimator, Z: CodedMatrix | Array, X: Any) -> Table:
        """Level codes stay codes, unless dummy columns are few or the next step needs them."""
        n_levels, is_sparse = self._layout_.n_levels, self._asks_for_sparse()
        if is_sparse is None:
            is_sparse = n_levels > _FEW_LEVELS and Z.shape[0] * n_levels > speed.DENSE_LEVEL_VALUES
        is_coded = is_sparse and follower._takes_sparse and _home_of(X) is HOST
        return Table(Z if is_coded else _written_out(Z, X), self._layout_.features)

    def _summary_notes(self) -> list[str]:
        if all(category.drops_first for category in self._layout_.categories):
            return []
        return [
            "A category's levels add up to 1, so their p-values do not tell whether it matters: "
            "use TableEncoder(drop_first=True)."
        ]

    def _input_names(self) -> list[str]:
        return self._layout_.names

    def _output_names(self, inputs: list[str]) -> list[str]:
        return self._layout_.feature_names(inputs)


def _home_of(X: Any) -> Any:
    return HOST if type(X) is dict or not is_array(X) else namespace_of(X)


def _written_out(Z: CodedMatrix | Array, X: Any, out: Any = None) -> Array:
    """Dense features, in the array type of X."""
    if not isinstance(Z, CodedMatrix) and out is None:
        return move(Z, _home_of(X))
    if out is None:
        HOST.require_memory(
            Z.shape[0] * Z.shape[1] * Z.dtype.itemsize,
            f"Writing out {Z.shape[1]:,} features",
            "raise min_count, or use steps that take sparse rows",
        )
    rows = rows_of(HOST, Z, Z.dtype, None)
    dense = rows.map(lambda block: written_out(block.X), scratch=Z.shape[1], out=out)
    return dense if out is not None else move(dense, _home_of(X))
