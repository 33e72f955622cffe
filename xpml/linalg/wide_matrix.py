"""Wide data read a block of columns at a time: its m × m Gram matrix, and mixtures of its rows."""

from functools import cached_property

from xpml.backend import Array
from xpml.data import Block, Rows
from xpml.linalg.moments import require_square

_WILD_ROW = 1e11  # Further out than this, it leaves the other rows below the cutoff for rank.


class WideMatrix:
    """A is the rows, centred if asked, times the roots of their weights."""

    def __init__(self, rows: Rows, centre: bool) -> None:
        xp = self.xp = rows.xp
        m = self._m = rows.n_rows
        self.rows, self.is_centred = rows, centre
        require_square(xp, m, "use fewer rows")
        self.columns = Rows(xp, rows.X.T, xp.double, weight=rows.unscale)
        weight = rows.weights()
        self.root_weight = xp.sqrt(weight)[:, None]
        #: Centred rows have no part along this unit vector.
        self.level = self.root_weight * (centre / rows.total_weight**0.5)
        self.largest_rank = int(xp.count_nonzero(weight)) - centre
        self.anchor, self._is_far = _typical_row(rows, weight) if centre else (0, False)

    @cached_property
    def gram(self) -> Array:
        """AAᵀ."""
        xp, (m, n) = self.xp, self.rows.X.shape

        def of_block(block: Block) -> Array:
            A = self._anchored(block)
            return xp.matmul(A.T, A)

        gram_matrix = self.columns.sum(of_block, scratch=m, at_least=min(4 * m, n // 16))
        self.rows.require_finite(gram_matrix)
        return self.levelled(self.levelled(gram_matrix).T)

    def _anchored(self, block: Block, is_exact: bool = False) -> Array:
        """Some columns, as rows. Starting from an actual row leaves no large mean to cancel."""
        is_moved = self._is_far or (is_exact and self.is_centred)
        A = block.X - block.X[:, self.anchor][:, None] if is_moved else block.X
        return block.weighted(A if self.rows.weight is None else A * self.root_weight.T)

    def anchor_row(self) -> Array:
        """The typical row that centring starts from, in float64."""
        return self.rows.features().in_float64().block(self.anchor, self.anchor + 1).X[0, :]

    def levelled(self, vectors: Array) -> Array:
        """Columns of m entries, without their part along the level; that is centring."""
        if not self.is_centred:
            return vectors
        return vectors - self.level * self.xp.matmul(self.level.T, vectors)

    def part(self, block: Block) -> Array:
        """Some rows of Aᵀ."""
        return self.levelled(self._anchored(block, is_exact=True).T).T

    def column_norms(self) -> Array:
        """The length of each column of A."""
        norm = self.xp.linalg.vector_norm
        return self.columns.map(lambda block: norm(self.part(block), axis=1), scratch=2 * self._m)

    def times(self, slopes: Array) -> Array:
        """A slopes: from (features, k) to (m, k)."""
        xp, columns = self.xp, self.columns.but(note=slopes)
        product = columns.sum(lambda b: xp.matmul(self._anchored(b).T, b.note), scratch=self._m)
        return self.levelled(product)

    def mixed(self, mix: Array) -> Array:
        """Aᵀ mix: from (m, k) to (features, k)."""
        xp, mix = self.xp, self.levelled(mix)
        return self.columns.map(lambda b: xp.matmul(self._anchored(b), mix), scratch=self._m)

    def require_no_wild_row(self, norms: Array) -> None:
        """Raise if one row dwarfs the others in every column, given the columns' lengths."""
        xp, unscale = self.xp, self.xp.where(norms > 0, 1 / norms, 0.0)
        shares = self.columns.but(note=unscale).sum(
            lambda block: xp.sum((self._anchored(block, True) * block.note[:, None]) ** 2, axis=0),
            scratch=2 * self._m,
        )
        distances = xp.where(self.root_weight[:, 0] > 0, shares / self.root_weight[:, 0] ** 2, 0.0)
        ranked = xp.sort(distances[distances > 0], stable=False)
        if (count := ranked.shape[0]) and ranked[-1] > _WILD_ROW**2 * ranked[count // 2]:
            raise ValueError(
                f"Row {int(xp.argmax(distances))} of X is over {_WILD_ROW:g} times as far out as "
                "the usual row, and would drown the others: correct or drop it."
            )


def _typical_row(rows: Rows, weight: Array) -> tuple[int, bool]:
    """Of the five heaviest rows, the one nearest the others; and whether it is far from 0.

    A wild row would drown the rest.
    """
    xp = rows.xp
    heaviest = xp.argsort(-weight, stable=True)[: min(5, int(xp.count_nonzero(weight)))]
    X = rows.features().in_float64().take(heaviest).X
    best = int(xp.argmin(xp.stack([xp.sum(xp.abs(X - X[i, :])) for i in range(X.shape[0])])))
    size, apart = X[best, :] ** 2, (X - X[best, :]) ** 2
    middle = xp.sort(apart, axis=0, stable=False)[X.shape[0] // 2, :]
    is_far = xp.sum(size) > 8 * xp.sum(middle) or xp.any(size > 1e8 * middle)
    return int(heaviest[best]), bool(is_far)
