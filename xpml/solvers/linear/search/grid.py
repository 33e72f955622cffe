"""The penalties to try, found from the data."""

import math
from collections.abc import Sequence

from xpml.solvers.linear.search.folded import Folded

_EXTENSIONS = 4  # A best penalty that is still at an end after so many is as good as 0 or infinite.


class Axis:
    """The falling values of one penalty. An automatic axis grows where its end is the best."""

    def __init__(self, values: Sequence[float], ratio: float = 0.0, extensions: int = 0) -> None:
        self.values, self._ratio, self._extensions_left = list(values), ratio, extensions

    @classmethod
    def between(cls, high: float, low: float, count: int, extensions: int = _EXTENSIONS) -> "Axis":
        ratio = (high / low) ** (1 / (count - 1))
        return cls([high / ratio**i for i in range(count)], ratio, extensions)

    def extend(self, best: float, upwards: bool) -> bool:
        """Add about a decade at the end that `best` is, and say whether there was one."""
        if not self._extensions_left:
            return False
        count = max(round(math.log(10) / math.log(self._ratio)), 2)
        steps = [self._ratio**i for i in range(1, count + 1)]
        if best == self.values[-1]:
            self.values += [best / step for step in steps]
        elif best == self.values[0] and upwards:
            self.values[:0] = [best * step for step in reversed(steps)]
        else:
            return False
        self._extensions_left -= 1
        return True


def l1_axis(folded: Folded, count: int) -> Axis:
    """From where every fold's slopes are 0, down three decades or, on wide data, two."""
    xp, rows = folded.xp, folded.objective.rows
    pulls = xp.abs(folded.cross) / (folded.scale * folded.share[:, None])[:, None, :]
    high = float(xp.max(pulls)) or 1.0
    depth = 1e-2 if rows.n_features > rows.n_rows else 1e-3
    # In mixed units, the small columns enter far later than the large ones.
    sizes = xp.sqrt(folded.squares[0, :]) / folded.scale[0, :]
    depth *= float(xp.min(xp.where(sizes > 0, sizes / xp.max(sizes), 1.0)))
    return Axis.between(high * (high / (high * depth)) ** (1 / count), high * depth, count)


def short_l2_axis(folded: Folded) -> Axis:
    """For dear candidates: three about the λ whose prior gives signal and noise equal variance."""
    xp, rows = folded.xp, folded.objective.rows
    total = float(xp.sum(folded.squares[0, :] / folded.scale[0, :] ** 2)) or rows.n_rows
    return Axis.between(3 * total / rows.n_rows, 0.3 * total / rows.n_rows, 3, extensions=8)


def l2_axis(folded: Folded, count: int) -> Axis:
    """From where slopes hardly count, down to where the penalty hardly does."""
    xp, rows, loss = folded.xp, folded.objective.rows, folded.objective.loss
    sizes = folded.squares[0, :] / folded.scale[0, :] ** 2
    largest, total = xp.scalars(xp.max(sizes), xp.sum(sizes))
    least = float(xp.min(xp.where(sizes > 0, sizes, largest)))
    if not total:
        return Axis([1.0])
    # A standardised column's scatter is the rows' weight, so this λ is about that of one row.
    row = least / rows.n_rows
    return (
        Axis.between(10 * total, 1e-3 * row, count)
        if loss.is_quadratic
        else Axis.between(total, row, count)
    )
