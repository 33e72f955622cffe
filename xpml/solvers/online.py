"""One stochastic epoch at a time, on rows that arrive in batches."""

from dataclasses import dataclass, replace

from xpml.backend import Array, Namespace
from xpml.data.rows import Rows
from xpml.objectives.linear_model import LinearObjective
from xpml.solvers.coordinates import centred_and_scaled
from xpml.solvers.descent import Descent, Watch
from xpml.solvers.epochs import Epochs
from xpml.solvers.linear_descent import linear_epochs, theta_of
from xpml.solvers.network_training import reference_costs
from xpml.solvers.scaling import Scaling
from xpml.solvers.updates import Updater

_RECOVERY_STEPS = 10  # A rate that was cut doubles again in so many steps.


@dataclass(frozen=True)
class Stream:
    """What a model remembers of the rows so far, besides its parameters."""

    weight: float = 0.0  # Their total, which is the m that divides the penalty.
    steps: int = 0
    features: Scaling | None = None
    targets: Scaling | None = None
    updater: Updater | None = None
    cut: float = 1.0  # The factor that plateaus and blow-ups have put on the automatic rate.
    first_cost: float = 0.0
    is_settled: bool = False  # Whether the weights are worth more than their fit to the scaling.

    def including(self, rows: Rows, with_targets: bool = False) -> "Stream":
        """The stream with these rows added."""
        rows.require_local("A network or a stochastic epoch")
        features = Scaling.of(rows)
        targets = Scaling.of(rows.targets(), robust=False) if with_targets else None
        return replace(
            self,
            weight=self.weight + rows.total_weight,
            features=self.features + features if self.features else features,
            targets=self.targets + targets if self.targets and targets else targets,
        )


def one_epoch(
    epochs: Epochs,
    descent: Descent,
    stream: Stream,
    rate: float,
    half_life: float,
) -> tuple[float, Stream]:
    """Continue the stream's updater. Returns the cost on the way, and the stream after it.

    An automatic `rate` falls as 1 / √(1 + steps / half_life).
    """
    xp, fresh, last = epochs.xp, epochs.updater, stream.updater
    if last and (last.solver, last.momentum) == (fresh.solver, fresh.momentum):
        epochs.updater = _copied(xp, last, epochs.x)
    steps = xp.arange(stream.steps, stream.steps + epochs.n_steps, dtype=xp.wide)
    rates = 0 * steps + descent.rate if descent.rate else rate / xp.sqrt(1 + steps / half_life)
    cost_at = reference_costs(epochs.rows, epochs.network)
    reference = max(cost_at(epochs.x), 0.5) + float(epochs.penalty())
    first_cost = stream.first_cost or reference
    before, cut, order = xp.asarray(epochs.x, copy=True), stream.cut, epochs.order()
    while True:
        cost = float(epochs.run(order, rates * (1.0 if descent.rate else cut)))
        worst = max(cost, cost_at(epochs.x)) if xp.all_finite(epochs.x) else xp.inf
        if descent.rate or worst <= 10 * reference or cut < 1e-12:
            break
        epochs.x[...], cut = before, cut / 4
        for values in epochs.updater.sums:
            values[...] = 0.0
        epochs.updater.steps = 0
    if descent.rate:  # Against the first cost, or a slow blow-up would pass call by call.
        untrained = cost_at(0 * before)
        Watch(descent, max(first_cost, untrained), blown_up=100).add(worst)
    cut = min(cut * 2 ** min(epochs.n_steps / _RECOVERY_STEPS, 1), 1.0)
    return cost, replace(
        stream,
        steps=stream.steps + epochs.n_steps,
        updater=epochs.updater,
        cut=cut,
        first_cost=first_cost,
    )


def _copied(xp: Namespace, updater: Updater, like: Array) -> Updater:
    sums = [xp.astype(values, like.dtype) for values in updater.sums]
    return Updater(updater.solver, updater.momentum, sums, updater.steps)


def linear_epoch(
    objective: LinearObjective, theta: Array, descent: Descent, stream: Stream
) -> tuple[Array, float, Stream]:
    """θ after one epoch, the cost on the way, and the stream with these rows added."""
    rows, xp = objective.rows, objective.rows.xp
    stream = stream.including(rows)
    epochs = linear_epochs(objective, theta, descent, stream.steps, stream.weight)
    if not descent.rate and (features := stream.features):
        mean, unscale = features.mean, features.unscale
        if not objective.intercept:
            size = xp.sqrt(mean**2 + xp.where(unscale > 0, 1 / unscale, 0.0) ** 2)
            mean, unscale = 0.0, xp.where(size > 0, 1 / size, 0.0)
        epochs.coordinates = centred_and_scaled(xp, mean, unscale, float(objective.intercept))
    noise, n = min(epochs.batch_size / 32, 1.0), 1 + rows.n_features
    if descent.solver == "adam":
        rate = noise**0.5 / n**0.5
    else:
        rate = 8 * noise**0.5 * (1 - epochs.updater.momentum) / (n**0.5 + n / epochs.batch_size)
    cost, stream = one_epoch(epochs, descent, stream, rate, half_life=10)
    return theta_of(epochs), cost, stream
