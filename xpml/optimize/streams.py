"""One stochastic epoch at a time, on rows that arrive in batches."""

from dataclasses import dataclass, replace

from xpml.backend import Array, Namespace
from xpml.data import Rows
from xpml.files.fields import Fields
from xpml.linalg.scaling import Scaling
from xpml.optimize.descent import Descent
from xpml.optimize.epochs import Epochs
from xpml.optimize.stopping import DivergenceGuard
from xpml.optimize.updates import Updater

# A rate that was cut doubles again in so many steps, if they hold so many rows.
_RECOVERY_STEPS, _RECOVERY_ROWS = 10, 320
_LEAST_CUT = 1e-6  # Ten tries at one epoch.
IMPLIED_ROWS = 1000  # Weights that were given, not trained, are trusted like a fit on so many rows.


@dataclass(frozen=True)
class Stream:
    """What a model remembers of the rows so far, besides its parameters."""

    weight: float = 0.0  # Their total, which is the m that divides the penalty.
    steps: int = 0
    n_rows: float = 0.0  # Of those with any weight; 0 if that is not known.
    features: Scaling | None = None
    targets: Scaling | None = None
    updater: Updater | None = None
    cut: float = 1.0  # The factor that plateaus and blow-ups have put on the automatic rate.
    first_cost: float = 0.0
    keeps_function: bool = False  # Whether a network is kept as it is when the scaling moves.
    strays: int = 0  # The rows left out as too wild for a network's present first layer.

    @staticmethod
    def declare(fields: Fields, n: int, k: int, n_parameters: int) -> None:
        for name in ("weight", "cut", "first_cost", "n_rows"):
            fields[name].number(0)
        fields["steps"].whole()
        fields["strays"].whole()
        fields["keeps_function"].flag()
        fields.nullable("features").record(Scaling, n)
        fields.nullable("targets").record(Scaling, k)
        fields.nullable("updater").record(Updater, n_parameters)

    @property
    def size(self) -> float:
        """The total weight, or the number of rows if weights are shares rather than counts."""
        return max(self.weight, self.n_rows)

    @property
    def mean_weight(self) -> float:
        return self.weight / self.n_rows

    def including(self, rows: Rows, with_targets: bool = False) -> "Stream":
        """The stream with these rows added."""
        rows.require_local("A network or a stochastic epoch")
        features = Scaling.of(rows)
        targets = Scaling.of(rows.targets(), robust=False) if with_targets else None
        if self.targets and targets:
            targets = self.targets.including(targets, robust=False)
        features = self.features.including(features) if self.features else features
        earlier = self.n_rows or self.weight * rows.n_counted / rows.total_weight
        weight, n_rows = self.weight + rows.total_weight, earlier + rows.n_counted
        return replace(self, weight=weight, n_rows=n_rows, features=features, targets=targets)

    def outgrows(self, rows: Rows) -> bool:
        """Whether a model of the rows so far needs a wider float than these are computed in."""
        scalings = (self.features, self.targets) if rows.uses_float32 else ()
        return any(scaling and scaling.needs_float64 for scaling in scalings)


def one_epoch(
    epochs: Epochs, descent: Descent, stream: Stream, rate: float, half_life: float
) -> tuple[float, Stream]:
    """Continue the stream's updater. Returns the cost on the way, and the stream after it.

    An automatic `rate` falls as 1 / √(1 + steps / half_life).
    """
    xp, fresh, last = epochs.xp, epochs.updater, stream.updater
    if last and (last.solver, last.momentum) == (fresh.solver, fresh.momentum):
        epochs.updater = _copied(xp, last, epochs.x)
    steps = xp.arange(stream.steps, stream.steps + epochs.n_steps, dtype=xp.double)
    rates = 0 * steps + descent.rate if descent.rate else rate / xp.sqrt(1 + steps / half_life)
    cost_at = epochs.objective.reference_loss()
    start, untrained = cost_at(epochs.x), epochs.objective.untrained_loss()
    reference = max(start, 0.5) + float(epochs.penalty())
    ceiling = max(start, 10 * max(untrained, 0.5))  # Or a blow-up could grow tenfold each call.
    first_cost = stream.first_cost or reference
    before, cut, order = xp.asarray(epochs.x, copy=True), stream.cut, epochs.order()
    while True:
        cost = float(epochs.run(order, rates * (1.0 if descent.rate else cut)))
        end = cost_at(epochs.x) if xp.all_finite(epochs.x) else xp.inf
        if descent.rate or (cost <= 10 * reference and end <= ceiling):
            break
        epochs.roll_back(before)
        cut /= 4
        if cut < _LEAST_CUT * stream.cut:
            cost, cut = reference, stream.cut  # No step helps on these rows.
            break
    if descent.rate:  # Against the first cost, or a slow blow-up would pass call by call.
        DivergenceGuard(descent.rate, max(first_cost, untrained), blown_up=100).add(max(cost, end))
    doublings = min(epochs.n_steps / _RECOVERY_STEPS, epochs.n_rows / _RECOVERY_ROWS, 1)
    cut = min(cut * 2**doublings, 1.0)
    stream = replace(stream, steps=stream.steps + epochs.n_steps, updater=epochs.updater)
    return cost, replace(stream, cut=cut, first_cost=first_cost)


def _copied(xp: Namespace, updater: Updater, like: Array) -> Updater:
    sums = [xp.astype(values, like.dtype) for values in updater.sums]
    return Updater(updater.solver, updater.momentum, sums, updater.steps)
