"""Passing over the rows in mini-batches, for networks and linear models alike.

Several batches are gathered at a time. The steps on them are one function of those arrays, which a
GPU replays as a graph, and nothing is read back from the device until an epoch is over.
"""

import math
import weakref
from functools import partial
from typing import Any

from xpml import speed
from xpml.backend import Array, move
from xpml.data.shuffling import gathered, shuffled
from xpml.objectives.networks import NetworkObjective
from xpml.optimize.coordinates import Coordinates
from xpml.optimize.descent import Descent
from xpml.optimize.updates import Updater

_MASK_BANK_VALUES = 1 << 20  # For each layer; 8 MB in float64.
_ONE_BATCH_ROWS = 32  # Splitting so few would only add noise.
_HEAVIEST_BATCH = 10.0  # Beyond so many mean weights, one step would overshoot.


class Epochs:
    """Trains the flat parameters `x` in place.

    `known_weight` is the m that divides the penalty, if it is more than these rows' weight.
    With `coordinates`, for a linear model, the updater works in those.
    """

    def __init__(
        self,
        objective: NetworkObjective,
        x: Array,
        descent: Descent,
        rng: Any,
        largest_batch: int,
        dropout: float = 0.0,
        known_weight: float = 0.0,
    ) -> None:
        rows, xp = objective.rows, objective.rows.xp
        self.objective, self.rows, self.xp, self.network = objective, rows, xp, objective.network
        self.x = xp.astype(x, rows.dtype)
        self.updater: Updater
        self.coordinates: Coordinates | None = None
        self._descent, self._rng = descent, rng
        self._gradient = xp.zeros_like(self.x)
        self._layers = self.network.layers(xp, self.x)
        self._gradients = self.network.layers(xp, self._gradient)
        self._decay = xp.cast(objective.l2 / max(known_weight, rows.total_weight), rows.dtype)

        self.n_rows: int = rows.n_counted
        self._mean_weight = rows.total_weight / self.n_rows
        # A step updates the weights of every column, so a sparse batch should hold as many values.
        largest_batch = max(largest_batch, rows.n_features // rows.row_size)
        automatic = min(max(self.n_rows // 16, 16), largest_batch)
        automatic = self.n_rows if self.n_rows <= _ONE_BATCH_ROWS else automatic
        self.batch_size = min(descent.batch_size or automatic, self.n_rows)
        self.n_steps = math.ceil(self.n_rows / self.batch_size)
        row_bytes = (rows.row_size + sum(self.network.sizes[1:])) * xp.itemsize(rows.dtype)
        batch_bytes = self.batch_size * row_bytes
        batches = min(max(speed.GATHERED_BYTES // batch_bytes, 1), speed.GATHERED_BATCHES)
        self._gather = batches * self.batch_size
        self._masks = self._mask_bank(dropout) if dropout else []
        # A bound method would make a cycle, which holds the arrays until the collector runs.
        self._replayed = xp.replay(partial(Epochs._steps, weakref.proxy(self)))

    @property
    def evenness(self) -> float:
        """Uneven weights make a batch as noisy as one of only this share of its rows."""
        if self.rows.weight is None or self.n_steps == 1:
            return 1.0
        shares = self.rows.weight / self.rows.total_weight
        return 1 / (self.n_rows * float(self.xp.sum(shares * shares)))

    def weigh_against(self, mean_weight: float) -> None:
        """Make these rows part of a stream with this mean weight, so that light ones move less."""
        self._mean_weight = max(mean_weight, self._mean_weight / _HEAVIEST_BATCH)

    def _mask_bank(self, dropout: float) -> list[Array]:
        """Thousands of masks for each hidden layer, as picking one is quicker than drawing one."""
        xp, hidden = self.xp, self.network.sizes[1:-1]
        count = max(_MASK_BANK_VALUES // max(hidden, default=1), 1024)
        draws = (self._rng.random((min(count, 8192), units)) for units in hidden)
        kept = [move(drawn >= dropout, xp) for drawn in draws]
        return [xp.astype(mask, self.rows.dtype) / (1 - dropout) for mask in kept]

    def order(self) -> Array:
        """The row numbers of a new epoch."""
        if self._descent.shuffle:
            return shuffled(self.rows, self._rng, self._gather)
        return self.rows.numbers_of(self.xp.arange(self.n_rows))

    def run(self, order: Array, rates: Array) -> Array:
        """Step through the rows in `order`, a rate for each batch. Returns the cost on the way."""
        xp, rows, count = self.xp, self.rows, order.shape[0]
        schedule = xp.cast(self.updater.schedule(xp, rates), rows.dtype)
        picks = [move(self._rng.integers(bank.shape[0], size=count), xp) for bank in self._masks]
        # Coordinates change between epochs, and sparse batches in size; a recording cannot.
        steps = self._replayed if rows.is_dense and not self.coordinates else self._steps
        is_heavy = 2 * self.batch_size * self.x.shape[0] > speed.THREADED_STEP_FLOPS
        total = xp.zeros((), dtype=xp.double)
        with xp.threaded_products() if is_heavy else rows.parallel():
            for i, block in enumerate(gathered(rows, order, self._gather)):
                start = i * self._gather
                part = slice(start, start + block.X.shape[0])
                batches = slice(start // self.batch_size, math.ceil(part.stop / self.batch_size))
                banks = zip(self._masks, picks, strict=True)
                masks = [xp.take(bank, pick[part], axis=0) for bank, pick in banks]
                total += steps(block.X, block.y, block.shares(xp), schedule[batches, :], *masks)
        if len(self._layers) > 1:
            # The weights of dead units decay into subnormal floats, which slow a processor down.
            for values in (self.x, *self.updater.sums):
                values[...] = xp.where(xp.abs(values) < 1e-30, 0.0, values)
        return total * (self.n_rows / count / rows.total_weight) + self.penalty()

    def roll_back(self, x: Array) -> None:
        """Return to x after an epoch that made things worse, and forget the momentum."""
        self.x[...], self.updater.steps = self.xp.cast(x, self.x.dtype), 0
        for values in self.updater.sums:
            values[...] = 0.0

    def scale_penalty(self, factor: float) -> None:
        """Multiply λ between epochs. A recorded graph sees that, as the array stays the same."""
        self._decay *= factor

    def penalty(self) -> Array:
        """The penalty's part of the cost."""
        return self.xp.cast(self.xp.sum(self._decay * self.x * self.x), self.xp.double) / 2

    def _steps(self, X: Array, y: Array, weight: Array, schedule: Array, *masks: Array) -> Array:
        """One update for each batch of these rows. Returns their total loss."""
        xp, network, size, count = self.xp, self.network, self.batch_size, X.shape[0]
        # Dividing by the mean weight makes a batch's gradient an unbiased estimate of the whole.
        share = weight * (1 / self._mean_weight / size)
        if count % size and self._descent.rate:
            # The textbook averages a short batch too; but a full step on a row or two is noisy.
            share[count - count % size :, :] *= size / (count % size)
        z = xp.empty(y.shape, dtype=y.dtype)  # CuPy cannot record a `concat` of many arrays.
        for step, start in enumerate(range(0, count, size)):
            rows = slice(start, min(start + size, count))
            batch, its_masks = (X[rows, :], y[rows, :], share[rows, :]), [m[rows, :] for m in masks]
            z[rows, :] = network.backpropagate(xp, self._layers, self._gradients, batch, its_masks)
            self._update(schedule[step, :])
        return network.total_loss(xp, z, y, weight)

    def _update(self, factors: Array) -> None:
        xp = self.xp
        if self.coordinates is None:
            self.updater.apply(xp, self.x, self._gradient, self._decay, factors)
            return
        self._gradient += self._decay * self.x
        pulled = xp.reshape(self.coordinates.pull(xp.cast(self._gradients[0], xp.double).T), (-1,))
        change = xp.zeros_like(self.x)
        self.updater.apply(xp, change, xp.cast(pulled, change.dtype), 0 * change, factors)
        change = xp.reshape(xp.cast(change, xp.double), self._layers[0].shape[::-1])
        self._layers[0] += xp.cast(self.coordinates.push(change).T, self.x.dtype)
