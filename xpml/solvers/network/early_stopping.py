"""Holding rows out, and remembering the parameters that do best on them."""

import math
from typing import Any

from xpml.backend import HOST, Array, move
from xpml.backend.random import held_out
from xpml.data import Rows
from xpml.objectives.networks import NetworkObjective


def split(rows: Rows, fraction: float, by_class: bool, rng: Any) -> tuple[Rows, Rows]:
    """The rows with those held out at weight 0, and those held out."""
    rows.require_local("A network")
    xp = rows.xp
    groups = xp.zeros(rows.n_rows, dtype=xp.int32)
    if by_class:
        groups = xp.astype(xp.reshape(rows.y, (-1,)), xp.int32)
    weight = rows.weights()
    numbers = held_out(rng, move(xp.where(weight > 0, groups, -1), HOST), fraction)
    if not len(numbers):
        raise ValueError(
            f"validation_fraction={fraction:g} of {rows.n_rows} rows holds none out: raise it, or "
            "set early_stopping=False."
        )
    kept = HOST.ones(rows.n_rows, dtype=HOST.double)
    kept[numbers] = 0
    training = rows.but(weight=weight * move(kept, xp))
    if rows.is_on_disk:  # A copy of even a tenth might not fit in memory.
        return training, rows.but(weight=weight - training.weight)
    return training, rows.picked(numbers)


class EarlyStopping:
    """Scores parameters on validation rows, and says when `patience` scores in a row were worse."""

    def __init__(self, validation: NetworkObjective, patience: int) -> None:
        self._validation, self._patience = validation, patience
        self.losses: list[float] = []
        self.best: Array | None = None
        self.best_step = 0

    def is_over(self, x: Array) -> bool:
        x = self._validation.rows.xp.reshape(x, (-1,))
        loss = self._validation.mean_loss(x)
        if loss < min(self.losses, default=math.inf):
            self.best, self.best_step = x, len(self.losses) + 1
        self.losses.append(loss)
        return len(self.losses) - self.best_step >= self._patience
