"""What the two networks share: their settings, their training and their weights."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xpml.backend import Array, Namespace, move, namespace_of
from xpml.backend.random import generator
from xpml.base.iterative import Iterative
from xpml.base.saving import declare_features
from xpml.base.supervised import Supervised
from xpml.data import Rows, settings
from xpml.files.fields import Field, Fields
from xpml.linalg.columns import require_tame
from xpml.objectives.losses import SQUARED, Loss
from xpml.objectives.networks import ACTIVATIONS, Network, logit_formula
from xpml.optimize.descent import Descent
from xpml.optimize.epochs import Epochs
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result
from xpml.optimize.streams import Stream, one_epoch
from xpml.solvers.network import streams, training
from xpml.solvers.network.check import checked_layers, has_died
from xpml.solvers.network.early_stopping import EarlyStopping, split
from xpml.solvers.network.penalty import AutoPenalty
from xpml.solvers.network.problem import NetworkProblem
from xpml.solvers.network.two_scales import TwoScales
from xpml.solvers.network.units import Units

_MOST_PARAMETERS = 10**9  # A stated limit: Adam needs 32 GB for so many.
_LARGEST_BATCH = 256  # Rows. Larger batches learn less from each epoch.


class NetworkModel(Iterative, Supervised):
    """A multilayer perceptron. `coefs_[j]` is (inputs, units), and acts on unscaled data."""

    _anchor = "coefs_"
    hidden_layer_sizes: Any
    activation: str
    l2: float | str
    dropout: float
    standardize: bool
    early_stopping: bool
    validation_fraction: float
    patience: int

    coefs_: list[Array]
    intercepts_: list[Array]
    l2_: float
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

    @classmethod
    def _declare_network(cls, fitted: Fields, resuming: Fields) -> int:
        """Returns the number of outputs."""
        sizes, coefs = [declare_features(fitted)], fitted["coefs", "coefs_"]
        coefs.each(lambda weights: sizes.append(weights.finite(sizes[-1], None).shape[1]))
        coefs.require(len(sizes) > 1 and all(sizes), "one or more layers with units")
        units = iter(sizes[1:])
        fitted["intercepts", "intercepts_"].each(lambda b: b.finite(next(units)), len(sizes) - 1)
        fitted["activation", "_activation_"].text(*ACTIVATIONS)
        fitted.optional("l2", "l2_").number(0)  # Given weights and files of format 1 have none.
        if resuming.has(("stream", "_stream_")):  # Given weights have never been trained.
            count = Network(tuple(sizes), SQUARED).n_parameters
            resuming["stream", "_stream_"].record(Stream, sizes[0], sizes[-1], count)
            cls._declare_progress(fitted)
        if curve := fitted.optional("validation_curve", "validation_curve_").each(Field.number):
            fitted["best_iteration", "best_iteration_"].whole(0, len(curve))
        return sizes[-1]

    # Training

    def _train(self, rows: Rows, loss: Loss) -> None:
        xp, descent, rng = rows.xp, self._descent("adam"), generator(self.random_state)
        network, all_rows, stopping = self._network(rows, loss), rows, None
        if settings.flag("early_stopping", self.early_stopping):
            fraction = settings.number("validation_fraction", self.validation_fraction, 0, 1, "()")
            rows, held_out = split(rows, fraction, loss.has_classes, rng)
        stream = Stream(keeps_function=True).including(rows, with_targets=not loss.has_classes)
        if self.early_stopping and stream.features:  # Held-out rows may be the wildest.
            stream = replace(stream, features=stream.features.reaching(all_rows))
        is_warm = hasattr(self, "coefs_")
        l2, auto = self._penalty(rows, network, stream)
        problem = self._problem(rows, network, stream, descent, l2, keeps_weights=is_warm)
        if is_warm:
            start = streams.warm_start(problem, self._layers(xp), rng)
        else:
            start = problem.flat(training.first_weights(xp, network, rng))

        with self._monitored(1e-2 if descent.is_stochastic else 1e-3) as monitor:
            monitor.unit = problem.unit
            if auto:
                training.prepare_penalty(auto, problem, start, descent, monitor.max_iter, is_warm)
                problem, l2 = auto.applied(problem), auto.l2
            if self.early_stopping:
                held_out = held_out.but(dtype=problem.rows.dtype)
                validation = replace(problem, rows=held_out).objective
                stopping = EarlyStopping(validation, settings.integer("patience", self.patience))
                monitor.is_over = stopping.is_over
            end, stream = self._minimised(problem, start, descent, rng, stream, monitor, auto)
            if not (is_warm or descent.rate or stopping) and has_died(problem, end, monitor):
                if auto:  # The λ of a network that died would kill the next one.
                    auto.l2 = l2
                again = problem.flat(training.first_weights(xp, network, rng))
                end, stream = self._minimised(problem, again, descent, rng, stream, monitor, auto)
            end.x, step = self._best_of(stopping, end.x, monitor)
            if auto and auto.history:
                l2 = auto.l2 = auto.history[step - 1]
                problem = auto.applied(problem)
            layers = checked_layers(problem, descent, start, end, step, monitor, is_warm=is_warm)
        self._keep(layers, rows, stream, l2)

    def _minimised(
        self,
        problem: NetworkProblem,
        x: Array,
        descent: Descent,
        rng: Any,
        stream: Stream,
        monitor: Monitor,
        auto: AutoPenalty | None,
    ) -> tuple[Result, Stream]:
        """Where the solver ends, and the stream that `partial_fit` would continue."""

        def describe(x: Array) -> list[Array]:
            return [theta.T for theta in problem.folded(x)]

        if descent.is_stochastic:
            epochs, rate = self._epochs(problem, x, descent, rng, stream)
            end, last = training.train_in_batches(
                problem, epochs, descent, rate, monitor, describe, auto
            )
            return end, replace(stream, updater=epochs.updater, cut=last / rate)
        if self.dropout != 0:
            raise ValueError("dropout needs solver='adam' or 'sgd', which draw it for each batch.")
        return training.train_on_all_rows(problem.objective, x, descent, monitor, describe), stream

    def _best_of(
        self, stopping: EarlyStopping | None, last: Array, monitor: Monitor
    ) -> tuple[Array, int]:
        """The weights to keep, and their step. Early stopping records how they were chosen."""
        vars(self).pop("validation_curve_", None)
        vars(self).pop("best_iteration_", None)
        if stopping is None:
            return last, monitor.n_iter
        self.validation_curve_ = [loss * monitor.unit for loss in stopping.losses]
        self.best_iteration_ = stopping.best_step
        if stopping.best is None:
            return last, monitor.n_iter
        return stopping.best, stopping.best_step

    def _train_once(self, rows: Rows, loss: Loss) -> None:
        xp, descent, network = rows.xp, self._online_descent(), self._network(rows, loss)
        layers = self._layers(xp) if hasattr(self, "coefs_") else None
        earlier = streams.resumed(getattr(self, "_stream_", Stream()), layers, rows)
        rng = generator(self.random_state, earlier.steps)
        stream = earlier.including(rows, with_targets=not loss.has_classes)
        l2, auto = self._penalty(rows, network, stream)
        problem = self._problem(rows, network, stream, descent, l2, stream.keeps_function)
        taught: NetworkProblem | None = problem
        if layers is None:
            x = problem.flat(training.first_weights(xp, network, rng))
        elif stream.keeps_function:
            problem, taught, x, stream = streams.continued(problem, layers, stream, rng)
        else:
            before = self._problem(rows, network, earlier, descent, l2, keeps_weights=False)
            x = streams.following(problem, before, layers, rng)
        is_whole = taught is problem
        if auto and layers is not None and taught is not None:
            auto.review_batch(taught, x, stream)
            problem, taught, l2 = auto.applied(problem), auto.applied(taught), auto.l2
        if taught is not None:
            epochs, rate = self._epochs(taught, x, descent, rng, stream)
            cost, stream = one_epoch(epochs, descent, stream, rate, half_life=1000)
            x = epochs.x
        if not is_whole:  # The rows that were left out have a cost too.
            cost = problem.objective.mean_loss(x) + problem.objective.penalty(x)
        self._keep(problem.stored(x), rows, stream, l2)
        self._record_epoch(cost * problem.unit)

    def _epochs(
        self, problem: NetworkProblem, x: Array, descent: Descent, rng: Any, stream: Stream
    ) -> tuple[Epochs, float]:
        """Mini-batch training from x, and its learning rate."""
        dropout = settings.number("dropout", self.dropout, high=1)
        epochs = Epochs(problem.objective, x, descent, rng, _LARGEST_BATCH, dropout)
        epochs.weigh_against(stream.mean_weight)
        epochs.updater = training.fresh_updater(epochs, descent)
        return epochs, descent.rate or training.automatic_rate(epochs)

    def _penalty(
        self, rows: Rows, network: Network, stream: Stream
    ) -> tuple[float, AutoPenalty | None]:
        """The λ to start from, and for "auto" what moves it."""
        if (given := settings.unless_auto(settings.number, "l2", self.l2)) is not None:
            return given, None
        is_raw = not settings.flag("standardize", self.standardize)
        auto = AutoPenalty.of(rows, network, stream, is_raw, getattr(self, "l2_", 0.0))
        return auto.l2, auto

    def _problem(
        self,
        rows: Rows,
        network: Network,
        stream: Stream,
        descent: Descent,
        l2: float,
        keeps_weights: bool,
    ) -> NetworkProblem:
        """The objective on these rows, with the stream's scaling and its size for m."""
        xp, l2 = rows.xp, l2 / stream.size
        is_raw = not settings.flag("standardize", self.standardize)
        units = Units.standard(rows, stream.features, stream.targets)
        if is_raw:  # Then scaling only helps an automatic rate, and changes no optimum.
            unscaled = Units.standard(rows, None, None)
            units = unscaled if descent.rate else units.for_raw_objective(xp, l2)
        units = units.invertible(xp) if keeps_weights else units
        scales = TwoScales.of(xp, network, units.reach * units.unscale)
        if scales.n_twins:  # A unit and its twin must cancel on the wildest row.
            require_tame(rows, "a network of ReLUs")
        if self._needs_float64_ or stream.outgrows(rows):
            rows = rows.in_float64()
        return NetworkProblem(rows, units, scales, l2, is_raw)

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

    def _keep(self, layers: list[Array], rows: Rows, stream: Stream, l2: float) -> None:
        self._kept_as(rows, needs_float64=layers[0].dtype != rows.dtype)
        self.coefs_ = [theta[1:, :] for theta in layers]
        self.intercepts_ = [theta[0, :] for theta in layers]
        self._stream_, self.l2_ = stream, l2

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
        weights, biases = move(self.coefs_, rows.xp), move(self.intercepts_, rows.xp)
        return logit_formula(rows, weights, biases, ACTIVATIONS[self._activation_])
