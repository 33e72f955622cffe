"""The few columns in far larger units than the rest, among too many to square.

A penalty does not hold them, so nearly equal ones, such as two timestamps, make a plateau that no
scaling of single columns removes. Being few, they can be whitened exactly. Without a penalty the
same goes for the well-filled columns of a sparse matrix, in any units.
"""

from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.backend.matrices import count_filled
from xpml.data import Rows
from xpml.linalg.moments import Cutoff
from xpml.linalg.row_space import row_basis
from xpml.linalg.square_roots import by_qr, scatter_root, summarise

#: Of a heavy column's variance to the usual one. Its coefficient is nothing beside theirs.
HEAVY = 1e6
_WELL_FILLED = 0.02  # The share of rows in which a column is not 0.
# Each takes a few vectors as long as θ, so the limit falls to the lower one on very many columns.
_MOST_HEAVY, _MOST_VALUES = (64, 256), 1 << 24


class Heavy(NamedTuple):
    """Both have a row for each feature."""

    choice: Array  # A column with a single 1 for each heavy feature.
    root: Array  # Slopes on those features that are orthonormal under scatter + λI.

    def others(self, xp: Namespace) -> Array:
        """1 for each other feature, and 0 for these."""
        return 1 - xp.sum(self.choice, axis=1)


def usual_square(xp: Namespace, squares: Array) -> float:
    """The median of those columns' sums of squares that are not 0."""
    ranked = xp.sort(squares[squares > 0], stable=False)
    return float(ranked[ranked.shape[0] // 2]) if ranked.shape[0] else 1.0


def heavy_columns(
    rows: Rows, squares: Array, l2: float, intercept: bool, with_filled: bool = False
) -> Heavy | None:
    """Given each column's sum of squares; `None` if no column stands out."""
    xp, n = rows.xp, rows.n_features
    if rows.rotation is not None:
        return None
    plain = rows.features().but(shift=None, dtype=xp.double)
    priority = xp.where(squares > HEAVY * usual_square(xp, squares), squares, 0.0)
    if with_filled:
        shares = plain.sum(lambda block: count_filled(xp, block.X), scratch=plain.row_size)
        shares = shares / rows.n_rows
        is_filled = (shares >= _WELL_FILLED) & (squares > 0)
        priority = xp.where(priority > 0, 1 + priority, xp.where(is_filled, shares, 0.0))
    heavy = xp.nonzero(priority)[0]
    if not heavy.shape[0]:
        return None
    most = min(max(_MOST_VALUES // n, _MOST_HEAVY[0]), _MOST_HEAVY[1], heavy.shape[0])
    heaviest = xp.argsort(-xp.take(priority, heavy))[:most]
    choice = xp.astype(xp.arange(n)[:, None] == xp.take(heavy, heaviest), xp.double)
    summary = scatter_root(summarise(plain.but(rotation=(0 * squares, choice)))).for_model(
        intercept
    )
    root = by_qr(summary, l2, row_basis(summary, Cutoff.EXACT))[1]
    return Heavy(choice, xp.matmul(choice, root))
