"""A linear model on wide data, restated with at most twice as many features as rows."""

from xpml.backend import Array
from xpml.solvers.hessian import usual_square
from xpml.solvers.kernel import Kernel
from xpml.solvers.row_space import RowSpace

_HEAVY = 1e3
_WILD_ROW = 1e11


class Reduction:
    """`rows` gives the same costs as the wide rows, and `lift` turns its θ into theirs.

    Its features are the coordinates in the row space. A few columns in far larger units than the
    rest, such as timestamps, would drown that space in their rounding, so they stay as they are.
    """

    def __init__(self, kernel: Kernel) -> None:
        rows, xp = kernel.rows, kernel.xp
        self.xp, self._space, self._mean = xp, RowSpace(kernel), kernel.mean()
        self._is_heavy = xp.zeros(rows.n_features, dtype=xp.bool)
        if self._space.is_delicate:
            norms = kernel.column_norms()
            ranked = xp.sort(norms[norms > 0], stable=False)
            if count := ranked.shape[0]:
                self._is_heavy = norms > _HEAVY * ranked[max(count - rows.n_rows, 0)]
        self._heavy = xp.nonzero(self._is_heavy)[0]
        # The column of zeros stands in if nothing varies at all.
        parts = [xp.zeros((rows.n_rows, int(not self._space.rank)), dtype=xp.wide)]
        if self._heavy.shape[0]:
            kernel = Kernel(rows, kernel.is_centred, xp.astype(~self._is_heavy, xp.wide))
            self._space = RowSpace(kernel)
            heavy = rows.but(dtype=xp.wide).map(lambda block: xp.take(block.X, self._heavy, axis=1))
            parts = [heavy - xp.take(self._mean, self._heavy)]
        if xp.max(kernel.distances) > _WILD_ROW**2 * usual_square(xp, kernel.distances):
            raise ValueError(
                f"Row {int(xp.argmax(kernel.distances))} of X is over {_WILD_ROW:g} times as far "
                "out as the usual row, and would drown the others: correct or drop it."
            )
        X = xp.concat([self._space.coordinates(), *parts], axis=1)
        self.rows = rows.but(X=X, dtype=xp.wide, names=None)

    def lift(self, theta: Array) -> Array:
        """θ for the original features."""
        xp, end = self.xp, 1 + self._space.rank
        slopes = self._space.lift(theta[1:end, :])
        if self._heavy.shape[0]:
            place = xp.maximum(xp.cumulative_sum(xp.astype(self._is_heavy, xp.int64)) - 1, 0)
            slopes = xp.where(
                self._is_heavy[:, None], xp.take(theta[end:, :], place, axis=0), slopes
            )
        return xp.concat([theta[:1, :] - xp.matmul(self._mean[None, :], slopes), slopes])

    def project(self, theta: Array) -> Array:
        """The inverse of `lift`."""
        xp, slopes = self.xp, theta[1:, :]
        reduced = xp.zeros((1 + self.rows.n_features, theta.shape[1]), dtype=xp.wide)
        reduced[0, :] = theta[0, :] + xp.matmul(self._mean, slopes)
        if xp.any(slopes != 0):
            parts = xp.concat([self._space.project(slopes), xp.take(slopes, self._heavy, axis=0)])
            reduced[1 : 1 + parts.shape[0], :] = parts
        return reduced
