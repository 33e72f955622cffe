"""Wide data in the coordinates of its own rows.

With more features than rows, every least-norm or penalised solution is a combination of the rows.
The centred, weighted rows are U S Vᵀ, so a model can be fitted on the m columns of U S and lifted
back. V is never formed, and X is read a block of columns at a time.
"""

from xpml.backend import Array
from xpml.moments import DOUBLE_CONDITION
from xpml.solvers.gram_root import gram_root
from xpml.solvers.kernel import Kernel

_RANK_CUTOFF = 1e-13
_LIFT_CORRECTIONS = 3


class RowSpace:
    """The thin SVD of a kernel's rows: `sizes` is S, falling, and `left` is U."""

    def __init__(self, kernel: Kernel) -> None:
        xp, most = kernel.xp, kernel.largest_rank
        self.xp, self._kernel = xp, kernel
        values, vectors = xp.linalg.eigh(kernel.matrix)
        values, vectors = xp.flip(values)[:most], xp.flip(vectors, axis=1)[:, :most]
        self.is_delicate = most > 0 and not values[-1] > values[0] / DOUBLE_CONDITION
        if self.is_delicate:
            root = gram_root(xp, kernel.matrix, (kernel.columns, lambda b: (kernel.part(b), None)))
            _, sizes, turned = xp.linalg.svd(root)
            rank = min(most, int(xp.count_nonzero(sizes > _RANK_CUTOFF * sizes[0])))
            self.sizes, self.left = sizes[:rank], turned[:rank, :].T
        else:
            self.sizes, self.left = xp.sqrt(values), vectors
        # Rounding leaves weak directions with a mean, which centred rows do not have.
        self.left = kernel.levelled(self.left)

    @property
    def rank(self) -> int:
        return self.sizes.shape[0]

    def coordinates(self) -> Array:
        """The rows as combinations of V's columns, (rows, rank); zeros for rows without weight."""
        root_weight = self._kernel.root_weight
        return self.xp.where(root_weight > 0, self.left * self.sizes / root_weight, 0.0)

    def project(self, slopes: Array) -> Array:
        """Vᵀ slopes: from (features, k) to (rank, k)."""
        return self.xp.matmul(self.left.T, self._kernel.times(slopes)) / self.sizes[:, None]

    def lift(self, coordinates: Array) -> Array:
        """V coordinates: from (rank, k) to (features, k)."""
        slopes = self._combined(coordinates)
        # Combining rows cancels badly in columns of large units, but the error is easy to undo.
        for _ in range(_LIFT_CORRECTIONS if self.is_delicate and self.rank else 0):
            slopes = slopes + self._combined(coordinates - self.project(slopes))
        return slopes

    def _combined(self, coordinates: Array) -> Array:
        return self._kernel.mixed(self.xp.matmul(self.left, coordinates / self.sizes[:, None]))
