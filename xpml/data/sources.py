"""The kind of `Rows` for each way that X can be stored."""

from xpml.backend import Array, DType, Namespace
from xpml.backend.sparse import SparseMatrix
from xpml.data.arrays import Names
from xpml.data.chunks import is_chunked
from xpml.data.cluster_rows import ClusterRows
from xpml.data.rows import Rows
from xpml.data.sparse_rows import SparseRows


def rows_of(xp: Namespace, X: Array, dtype: DType, names: Names, first_row: int = 0) -> Rows:
    """The rows of a matrix from `read_table`, to be computed on by `xp` in `dtype`."""
    kind = SparseRows if isinstance(X, SparseMatrix) else ClusterRows if is_chunked(X) else Rows
    return kind(xp, X, dtype, names, first_row=first_row)
