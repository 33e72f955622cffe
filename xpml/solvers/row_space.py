"""Wide data in the coordinates of its own rows.

With more features than rows, every least-norm or penalised solution is a combination of the rows.
The centred, weighted rows are U S Vᵀ, so a model can be fitted on the m columns of U S and lifted
back. V is never formed, and X is read a block of columns at a time.
"""

from xpml.backend import Array
from xpml.data.blocks import Block
from xpml.data.rows import Rows
from xpml.moments import DOUBLE_CONDITION, require_square
from xpml.solvers.gram_root import gram_root

_RANK_CUTOFF = 1e-13
_LIFT_CORRECTIONS = 3


class RowSpace:
    """The thin SVD of wide rows: `sizes` is S, falling, and `left` is U.

    `kept` has 1 for each column to use and 0 for each to ignore.
    """

    def __init__(self, rows: Rows, centre: bool, kept: Array | None = None) -> None:
        xp = self.xp = rows.xp
        m = rows.n_rows
        self._rows, self._kept = rows, kept
        require_square(xp, m, "use fewer rows")
        self._columns = Rows(xp, rows.X.T, xp.wide)
        weight = xp.ones(m, dtype=xp.wide) if rows.weight is None else rows.weight
        self._share = weight / rows.total_weight if centre else None
        self._root_weight = xp.sqrt(weight)
        self._anchor = int(xp.argmax(weight))

        def gram(block: Block) -> Array:
            A = self._centred(block)
            return xp.matmul(A.T, A)

        kernel = self._columns.sum(gram, scratch=m, at_least=min(2 * m, rows.n_features // 32))
        rows.require_finite(kernel)
        most = int(xp.count_nonzero(weight)) - centre
        values, vectors = xp.linalg.eigh(kernel)
        values, vectors = xp.flip(values)[:most], xp.flip(vectors, axis=1)[:, :most]
        self.is_delicate = most > 0 and not values[-1] > values[0] / DOUBLE_CONDITION
        if self.is_delicate:
            root = gram_root(xp, kernel, (self._columns, lambda b: (self._centred(b), None)))
            _, sizes, turned = xp.linalg.svd(root)
            rank = min(most, int(xp.count_nonzero(sizes > _RANK_CUTOFF * sizes[0])))
            self.sizes, self.left = sizes[:rank], turned[:rank, :].T
        else:
            self.sizes, self.left = xp.sqrt(values), vectors
        if centre:  # Rounding leaves weak directions with a mean, which the rows do not have.
            level = self._root_weight[:, None] / rows.total_weight**0.5
            self.left = self.left - level * xp.matmul(level.T, self.left)

    @property
    def rank(self) -> int:
        return self.sizes.shape[0]

    def _centred(self, block: Block) -> Array:
        """Some columns of the centred, weighted X, as rows."""
        A = block.X
        if self._share is not None:
            # Starting from an actual row leaves no rounding error of a large mean behind.
            A = A - A[:, self._anchor][:, None]
            A -= self.xp.matmul(A, self._share)[:, None]
        if self._kept is not None:
            A = A * self._kept[block.start : block.start + A.shape[0], None]
        return A if self._rows.weight is None else A * self._root_weight

    def column_norms(self) -> Array:
        """The length of each centred, weighted column."""
        norm = self.xp.linalg.vector_norm
        return self._columns.map(
            lambda block: norm(self._centred(block), axis=1), scratch=2 * self._rows.n_rows
        )

    def mean(self) -> Array:
        """The point that the rows were centred on."""
        xp, share = self.xp, self._share
        if share is None:
            return xp.zeros(self._rows.n_features, dtype=xp.wide)
        return self._columns.map(lambda block: xp.matmul(block.X, share))

    def coordinates(self) -> Array:
        """The rows as combinations of V's columns, (rows, rank); zeros for rows without weight."""
        root_weight = self._root_weight[:, None]
        return self.xp.where(root_weight > 0, self.left * self.sizes / root_weight, 0.0)

    def project(self, slopes: Array) -> Array:
        """Vᵀ slopes: from (features, k) to (rank, k)."""
        xp = self.xp
        image = self._columns.but(note=slopes).sum(
            lambda block: xp.matmul(self._centred(block).T, block.note), scratch=self._rows.n_rows
        )
        return xp.matmul(self.left.T, image) / self.sizes[:, None]

    def lift(self, coordinates: Array) -> Array:
        """V coordinates: from (rank, k) to (features, k)."""
        slopes = self._combined(coordinates)
        # Combining rows cancels badly in columns of large units, but the error is easy to undo.
        for _ in range(_LIFT_CORRECTIONS if self.is_delicate and self.rank else 0):
            slopes = slopes + self._combined(coordinates - self.project(slopes))
        return slopes

    def _combined(self, coordinates: Array) -> Array:
        xp = self.xp
        mix = xp.matmul(self.left, coordinates / self.sizes[:, None])
        return self._columns.map(
            lambda block: xp.matmul(self._centred(block), mix), scratch=self._rows.n_rows
        )
