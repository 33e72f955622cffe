"""What the two networks share: their settings, their training and their weights."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xpml.backend import Array, Namespace, move, namespace_of
from xpml.backend.random import generator
from xpml.base.iterative import Iterative
from xpml.data import settings
from xpml.data.rows import Rows
from xpml.objectives.losses import SQUARED, Loss
from xpml.objectives.networks import ACTIVATIONS, Network, NetworkObjective, flattened
from xpml.solvers import network_training as training
from xpml.solvers.descent import Descent
from xpml.solvers.early_stopping import EarlyStopping, split
from xpml.solvers.epochs import Epochs
from xpml.solvers.monitor import Monitor
from xpml.solvers.online import Stream, one_epoch
from xpml.solvers.scaling import SETTLED_ROWS, Units, standardised

_MOST_PARAMETERS = 10**9
_LARGEST_BATCH = 256


class NetworkModel(Iterative):
    """A multilayer perceptron. `coefs_[j]` is (inputs, units), and acts on unscaled data."""

    _anchor = "coefs_"
    hidden_layer_sizes: Any
    activation: str
    l2: float
    dropout: float
    standardize: bool
    early_stopping: bool
    validation_fraction: float
    patience: int

    coefs_: list[Array]
    intercepts_: list[Array]
    validation_curve_: list[float]
    best_iteration_: int
    _activation_: str
    _stream_: Stream

    @property
    def thetas_(self) -> list[Array]:
        """Each layer as (units, 1 + inputs) with the bias first, as in `objectives.network`."""
        xp = namespace_of(self.coefs_[0])
        with xp.active():
            return [theta.T for theta in self._layers(xp)]

    # Training

    def _train(self, rows: Rows, loss: Loss) -> None:
        xp, descent, rng = rows.xp, self._descent("adam"), generator(self.random_state)
        network, stopping = self._network(rows, loss), None
        if settings.flag("early_stopping", self.early_stopping):
            fraction = settings.number("validation_fraction", self.validation_fraction, 0, 1, "()")
            rows, held_out = split(rows, fraction, loss is not SQUARED, rng)
        stream = Stream(is_settled=True).including(rows, with_targets=loss is SQUARED)
        units = self._units(stream, rows, descent)
        units = units.invertible(xp) if hasattr(self, "coefs_") else units
        objective, unit = self._objective(rows, network, units)
        x = training.first_weights(xp, network, rng)
        if hasattr(self, "coefs_"):
            x = flattened(xp, units.unfolded(xp, self._layers(xp)))

        def describe(x: Array) -> list[Array]:
            return [theta.T for theta in units.folded(xp, network.layers(xp, x))]

        with self._monitored(1e-2 if descent.is_stochastic else 1e-3) as monitor:
            monitor.unit = unit
            if self.early_stopping:
                validation = NetworkObjective(standardised(held_out, units), network, 0)
                stopping = EarlyStopping(validation, settings.integer("patience", self.patience))
                monitor.is_over = stopping.is_over
            x, stream = self._minimised(objective, x, descent, rng, stream, monitor, describe)
            if not stopping and xp.any(units.unscale > 0):
                training.doubt_a_constant(objective, x, monitor)
            monitor.conclude()
        x = self._best_of(stopping, x, unit)
        self._keep(units.folded(xp, network.layers(xp, x)), rows, stream)

    def _minimised(
        self,
        objective: NetworkObjective,
        x: Array,
        descent: Descent,
        rng: Any,
        stream: Stream,
        monitor: Monitor,
        describe: Callable[[Array], list[Array]],
    ) -> tuple[Array, Stream]:
        """The weights that the solver ends at, and the stream that `partial_fit` would continue."""
        if descent.is_stochastic:
            epochs, rate = self._epochs(objective, x, descent, rng, stream)
            last = training.train_in_batches(epochs, descent, rate, monitor, describe)
            return epochs.x, replace(stream, updater=epochs.updater, cut=last / rate)
        if self.dropout != 0:
            raise ValueError("dropout needs solver='adam' or 'sgd', which draw it for each batch.")
        x = training.train_on_all_rows(objective, x, descent, monitor, describe)
        return x, replace(stream, cut=0.1)

    def _best_of(self, stopping: EarlyStopping | None, last: Array, unit: float) -> Array:
        """The weights to keep. With early stopping, this records how they were chosen."""
        vars(self).pop("validation_curve_", None)
        vars(self).pop("best_iteration_", None)
        if stopping is None:
            return last
        self.validation_curve_ = [loss * unit for loss in stopping.losses]
        self.best_iteration_ = stopping.best_step
        return last if stopping.best is None else stopping.best

    def _train_once(self, rows: Rows, loss: Loss) -> None:
        xp, descent, network = rows.xp, self._online_descent(), self._network(rows, loss)
        earlier = getattr(self, "_stream_", Stream())
        rng = generator(self.random_state, earlier.steps)
        stream = earlier.including(rows, with_targets=loss is SQUARED)
        units = self._units(stream, rows, descent)
        if not hasattr(self, "coefs_"):
            x = training.first_weights(xp, network, rng)
        elif earlier.is_settled or not earlier.features or earlier.features.count >= SETTLED_ROWS:
            units, stream = units.invertible(xp), replace(stream, is_settled=True)
            x = flattened(xp, units.unfolded(xp, self._layers(xp)))
        else:
            # The first few rows give a poor scaling, so the weights follow it while it settles.
            before = self._units(earlier, rows, descent)
            x = flattened(xp, before.unfolded(xp, self._layers(xp)))
            x = training.revived(xp, network, x, before, rng)
        objective, unit = self._objective(rows, network, units)
        epochs, rate = self._epochs(objective, x, descent, rng, stream)
        cost, stream = one_epoch(epochs, descent, stream, rate, half_life=1000)
        self._keep(units.folded(xp, network.layers(xp, epochs.x)), rows, stream)
        self._record_epoch(cost * unit)

    def _epochs(
        self, objective: NetworkObjective, x: Array, descent: Descent, rng: Any, stream: Stream
    ) -> tuple[Epochs, float]:
        """Mini-batch training from x, and its learning rate."""
        dropout = settings.number("dropout", self.dropout, high=1)
        epochs = Epochs(
            objective,
            x,
            descent,
            rng,
            largest_batch=_LARGEST_BATCH,
            dropout=dropout,
            known_weight=stream.weight,
        )
        epochs.updater = training.fresh_updater(epochs, descent)
        return epochs, descent.rate or training.automatic_rate(epochs)

    def _units(self, stream: Stream, rows: Rows, descent: Descent) -> Units:
        """Without `standardize`, scaling only helps an automatic rate, and changes no optimum."""
        units = Units.standard(rows, stream.features, stream.targets)
        if settings.flag("standardize", self.standardize):
            return units
        return (
            Units.standard(rows, None, None)
            if descent.rate
            else units.for_raw_objective(rows.xp, settings.number("l2", self.l2) / stream.weight)
        )

    def _objective(
        self, rows: Rows, network: Network, units: Units
    ) -> tuple[NetworkObjective, float]:
        """The objective on scaled data, and what one unit of its cost is to the user."""
        xp, l2, rows = rows.xp, settings.number("l2", self.l2), standardised(rows, units)
        if self.standardize:
            return NetworkObjective(rows, network, network.penalties(xp, l2)), 1.0
        penalties = units.raw_penalties(xp, network, l2)
        return NetworkObjective(rows, network, penalties), float(units.spread[0]) ** 2

    def _network(self, rows: Rows, loss: Loss) -> Network:
        hidden = self.hidden_layer_sizes
        hidden = [hidden] if isinstance(hidden, numbers.Number | str | None) else hidden
        hidden = [settings.integer("hidden_layer_sizes", units) for units in hidden]
        sizes = (rows.n_features, *hidden, rows.n_outputs)
        count = Network(sizes, loss).n_parameters
        if count > _MOST_PARAMETERS:
            raise ValueError(
                f"Layers of sizes {sizes} have {count:,} parameters, above the limit of "
                f"{_MOST_PARAMETERS:,}: choose smaller hidden_layer_sizes."
            )
        activation = settings.choice("activation", self.activation, *ACTIVATIONS)
        if hasattr(self, "coefs_") and (sizes, activation) != (self._sizes(), self._activation_):
            raise ValueError(
                "hidden_layer_sizes and activation must be those of the last fit, to continue it."
            )
        self._activation_ = activation
        return Network(sizes, loss, ACTIVATIONS[activation])

    # Weights

    def _keep(self, layers: list[Array], rows: Rows, stream: Stream) -> None:
        layers = [rows.xp.cast(theta, rows.dtype) for theta in layers]
        rows.require_finite(flattened(rows.xp, layers))
        self.coefs_ = [theta[1:, :] for theta in layers]
        self.intercepts_ = [theta[0, :] for theta in layers]
        self._stream_ = stream

    def _layers(self, xp: Namespace) -> list[Array]:
        pairs = zip(move(self.intercepts_, xp), move(self.coefs_, xp), strict=True)
        return [xp.concat([biases[None, :], weights]) for biases, weights in pairs]

    def _sizes(self) -> tuple[int, ...]:
        return (self.coefs_[0].shape[0], *(weights.shape[1] for weights in self.coefs_))

    def _n_outputs(self) -> int:
        return self.coefs_[-1].shape[1]

    def _first_width(self) -> int:
        return self.coefs_[0].shape[1]

    def _scratch(self) -> int:
        return 3 * sum(self._sizes()[1:])

    def _logit_formula(self, rows: Rows) -> Callable[[Array], Array]:
        xp, activate = rows.xp, ACTIVATIONS[self._activation_].forward
        weights = [xp.cast(move(part, xp), rows.dtype) for part in self.coefs_]
        biases = [xp.cast(move(part, xp), rows.dtype) for part in self.intercepts_]

        def logits(X: Array) -> Array:
            z = xp.matmul(X, weights[0])
            rows.require_finite(z[:, 0])  # Before an activation can hide an infinity.
            for b, W in zip(biases, weights[1:], strict=False):
                z = xp.matmul(activate(xp, z, b), W)
            return z + biases[-1]

        return logits
