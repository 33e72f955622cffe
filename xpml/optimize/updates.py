"""How one mini-batch's gradient changes the parameters. Everything is done in place."""

from dataclasses import dataclass

from xpml.backend import Array, Namespace, elementwise
from xpml.files.fields import Fields

_SQUARE_DECAY = 0.999  # Adam's β₂, as in the paper.
_EPSILON = 1e-8  # Its ε, likewise.


@elementwise
def _sgd(xp: Namespace, x: Array, g: Array, decay: Array, rate: Array) -> None:
    g += decay * x
    g *= rate
    x -= g


@elementwise
def _heavy_ball(
    xp: Namespace, x: Array, g: Array, decay: Array, rate: Array, mean: Array, momentum: float
) -> None:
    g += decay * x
    mean *= momentum
    mean += g
    x -= rate * mean


@elementwise
def _adam(
    xp: Namespace,
    x: Array,
    g: Array,
    decay: Array,
    rate: Array,
    epsilon: Array,
    mean: Array,
    square: Array,
    momentum: float,
) -> None:
    g += decay * x
    mean *= momentum
    mean += g
    g *= g
    square *= _SQUARE_DECAY
    square += g
    size = xp.sqrt(square)
    size += epsilon
    move = mean / size
    move *= rate
    x -= move


def _n_sums(solver: str, momentum: float) -> int:
    return 2 if solver == "adam" else int(momentum > 0)


@dataclass
class Updater:
    """SGD with momentum, or Adam (Kingma and Ba, 2015), and what it has accumulated."""

    solver: str
    momentum: float
    sums: list[Array]  # Decaying sums of the gradients, and for Adam of their squares.
    steps: int = 0

    @staticmethod
    def declare(fields: Fields, n_parameters: int) -> None:
        solver, momentum = fields["solver"].text("sgd", "adam"), fields["momentum"].number(0)
        fields["sums"].each(lambda sums: sums.floats(n_parameters), _n_sums(solver, momentum))
        fields["steps"].whole()

    @classmethod
    def fresh(cls, xp: Namespace, solver: str, momentum: float, like: Array) -> "Updater":
        sums = [xp.zeros_like(like) for _ in range(_n_sums(solver, momentum))]
        return cls(solver, momentum, sums)

    def schedule(self, xp: Namespace, rates: Array) -> Array:
        """A row of factors for each of the next steps, given their learning rates."""
        first, self.steps = self.steps + 1, self.steps + rates.shape[0]
        if self.solver != "adam":
            return rates[:, None]
        # Dividing a decaying sum by the sum of its weights gives Adam's bias-corrected mean.
        t = xp.arange(first, self.steps + 1, dtype=xp.double)
        mean_weight = (1 - self.momentum**t) / (1 - self.momentum)
        root_weight = xp.sqrt((1 - _SQUARE_DECAY**t) / (1 - _SQUARE_DECAY))
        return xp.stack([rates * root_weight / mean_weight, _EPSILON * root_weight], axis=1)

    def apply(self, xp: Namespace, x: Array, gradient: Array, decay: Array, factors: Array) -> None:
        """Move x against gradient + decay · x, by one row of the schedule. Spoils `gradient`."""
        if self.solver == "adam":
            _adam(xp, x, gradient, decay, factors[:1], factors[1:], *self.sums, self.momentum)
        elif self.sums:
            _heavy_ball(xp, x, gradient, decay, factors, *self.sums, self.momentum)
        else:
            _sgd(xp, x, gradient, decay, factors)
