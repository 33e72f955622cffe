"""A fully connected network: the forward pass, backpropagation, and the cost over all rows.

The parameters are one flat vector. A layer's piece of it is a matrix θ of shape (1 + inputs, units)
with the biases in row 0, as for a linear model, which is simply a network of one layer.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from xpml.backend import Array, Namespace, elementwise
from xpml.data import Block, Rows
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT
from xpml.objectives.losses import Loss, sigmoid


class Activation(NamedTuple):
    """`forward(xp, z, bias)` is A = g(z + bias), and `backward(xp, delta, A)` is delta ⊙ g′."""

    forward: Callable[[Namespace, Array, Array], Array]
    backward: Callable[[Namespace, Array, Array], Array]
    #: The variance of first weights, times their number of inputs, that keeps signals alive.
    gain: float
    saturates: bool = True


@elementwise
def _relu(xp: Namespace, z: Array, bias: Array) -> Array:
    return xp.maximum(z + bias, 0 * bias)  # NumPy is three times slower against a scalar.


@elementwise
def _relu_backward(xp: Namespace, delta: Array, A: Array) -> Array:
    return delta * xp.astype(A > 0, A.dtype)


@elementwise
def _sigmoid(xp: Namespace, z: Array, bias: Array) -> Array:
    return sigmoid(xp, z + bias)


@elementwise
def _sigmoid_backward(xp: Namespace, delta: Array, A: Array) -> Array:
    return delta * A * (1 - A)


@elementwise
def _tanh(xp: Namespace, z: Array, bias: Array) -> Array:
    return xp.tanh(z + bias)


@elementwise
def _tanh_backward(xp: Namespace, delta: Array, A: Array) -> Array:
    return delta * (1 - A * A)


@elementwise
def _below_ceiling(xp: Namespace, delta: Array, A: Array, ceilings: Array) -> Array:
    return delta * xp.astype(A < ceilings, A.dtype)


@elementwise
def _output_error(xp: Namespace, prediction: Array, y: Array, share: Array) -> Array:
    return (prediction - y) * share


ACTIVATIONS = {
    "relu": Activation(_relu, _relu_backward, 1.0, saturates=False),
    "sigmoid": Activation(_sigmoid, _sigmoid_backward, 4.0),
    "tanh": Activation(_tanh, _tanh_backward, 1.0),
}


def forward(
    xp: Namespace,
    activation: Activation,
    layers: Sequence[tuple[Array, Array]],
    A: Array,
    passed_on: Callable[[int, Array, Array], Array],
) -> Array:
    """The logits for the rows A, from each layer's weights W and biases b.

    Hidden layer j hands `passed_on(j, AW, g(AW + b))` to the next.
    """
    for j, (W, b) in enumerate(layers[:-1]):
        product = xp.matmul(A, W)
        A = passed_on(j, product, activation.forward(xp, product, b))
    return xp.matmul(A, layers[-1][0]) + layers[-1][1]


@dataclass(frozen=True)
class Network:
    """`sizes` counts the features, the units of each hidden layer, and the outputs."""

    sizes: tuple[int, ...]
    loss: Loss
    activation: Activation = ACTIVATIONS["relu"]
    #: For wild values, factors on the first layer's θ, and the most that each of its units gives.
    factors: Array | None = None
    ceilings: Array | None = None

    @property
    def scratch(self) -> int:
        """The temporary floats that one row needs."""
        return 4 * sum(self.sizes[1:-1]) + SCRATCH_PER_LOGIT * self.sizes[-1]

    @property
    def n_parameters(self) -> int:
        return sum((1 + inputs) * units for inputs, units in pairwise(self.sizes))

    def layers(self, xp: Namespace, flat: Array) -> list[Array]:
        """Each layer's θ, as a view of the flat vector."""
        layers, start = [], 0
        for inputs, units in pairwise(self.sizes):
            stop = start + (1 + inputs) * units
            layers.append(xp.reshape(flat[start:stop], (1 + inputs, units)))
            start = stop
        return layers

    def penalties(self, xp: Namespace, l2: float) -> Array:
        """The λ of each flat parameter, which is 0 for biases."""
        flat = xp.full(self.n_parameters, l2, dtype=xp.double)
        for theta in self.layers(xp, flat):
            theta[0, :] = 0.0
        return flat

    def forward(
        self, xp: Namespace, layers: list[Array], X: Array, masks: Sequence[Array] = ()
    ) -> tuple[Array, list[Array], list[Array]]:
        """The logits, each layer's input, and the hidden outputs before any dropout mask."""
        inputs, outputs = [X], []
        layers = layers if self.factors is None else [layers[0] * self.factors, *layers[1:]]

        def passed_on(j: int, _: Array, A: Array) -> Array:
            outputs.append(A if j or self.ceilings is None else xp.minimum(A, self.ceilings))
            inputs.append(outputs[j] * masks[j] if masks else outputs[j])
            return inputs[-1]

        split = [(theta[1:, :], theta[0, :]) for theta in layers]
        return forward(xp, self.activation, split, X, passed_on), inputs, outputs

    def backpropagate(
        self,
        xp: Namespace,
        layers: list[Array],
        gradients: list[Array],
        batch: tuple[Array, Array, Array],
        masks: Sequence[Array] = (),
    ) -> Array:
        """Write the gradient of Σ share · loss into `gradients`, and return the logits.

        `batch` is X, y, and a column with each row's share.
        """
        X, y, share = batch
        z, inputs, outputs = self.forward(xp, layers, X, masks)
        last = _output_error(xp, self.loss.predict(xp, z), y, share)
        for j, delta in self.errors(xp, layers, last, outputs, masks):
            xp.sum_into(gradients[j][0, :], delta)
            xp.matmul_into(gradients[j][1:, :], inputs[j].T, delta)
        if self.factors is not None:
            gradients[0] *= self.factors
        return z

    def errors(
        self,
        xp: Namespace,
        layers: list[Array],
        delta: Array,
        outputs: list[Array],
        masks: Sequence[Array] = (),
    ) -> Iterator[tuple[int, Array]]:
        """Each layer's number and Δ, backwards from the last layer's. `outputs` are `forward`'s."""
        for j in reversed(range(len(layers))):
            yield j, delta
            if j:
                delta = xp.matmul(delta, layers[j][1:, :].T)
                delta = delta * masks[j - 1] if masks else delta
                delta = self.activation.backward(xp, delta, outputs[j - 1])
            if j == 1 and self.ceilings is not None:
                delta = _below_ceiling(xp, delta, outputs[0], self.ceilings)

    def total_loss(self, xp: Namespace, z: Array, y: Array, share: Array) -> Array:
        """Σ share · loss."""
        return xp.cast(xp.sum(self.loss.evaluate(xp, z, y)[0] * share), xp.double)


def logit_formula(
    rows: Rows, weights: list[Array], biases: list[Array], activation: Activation
) -> Callable[[Array], Array]:
    """The function from a block of X to the logits of a stored network, in the rows' float."""
    xp, pairs = rows.xp, zip(weights, biases, strict=True)
    layers = [(xp.cast(W, rows.dtype), xp.cast(b, rows.dtype)) for W, b in pairs]

    def checked(j: int, product: Array, A: Array) -> Array:
        if j == 0:  # An activation can hide an infinity.
            rows.require_finite(product[:, 0])
        return A

    return lambda X: forward(xp, activation, layers, X, checked)


def flattened(xp: Namespace, layers: Sequence[Array]) -> Array:
    """The inverse of `Network.layers`."""
    return xp.concat([xp.reshape(theta, (-1,)) for theta in layers])


@dataclass(frozen=True)
class NetworkObjective:
    """(Σ loss + λ Σⱼ ‖Θⱼ'‖² / 2) / m over some rows."""

    rows: Rows
    network: Network
    l2: Array  # As from `Network.penalties`.

    def __call__(self, flat: Array) -> tuple[Array, Array]:
        """The cost and its gradient."""
        rows, xp = self.rows, self.rows.xp
        terms = partial(self._block_terms, xp.cast(flat, rows.dtype))
        cost, gradient = rows.sum(terms, scratch=self.network.scratch, at_least=256)
        pull, m = self.l2 * flat, rows.total_weight
        return (cost + xp.sum(pull * flat) / 2) / m, (gradient + pull) / m

    def _block_terms(self, flat: Array, block: Block) -> tuple[Array, Array]:
        xp, network = self.rows.xp, self.network
        gradient, share = xp.empty_like(flat), block.shares(xp)
        layers, gradients = network.layers(xp, flat), network.layers(xp, gradient)
        z = network.backpropagate(xp, layers, gradients, (block.X, block.y, share))
        return network.total_loss(xp, z, block.y, share), xp.cast(gradient, xp.double)

    def penalty(self, flat: Array) -> float:
        """The penalty's part of the cost."""
        xp = self.rows.xp
        return float(xp.sum(self.l2 * xp.cast(flat, xp.double) ** 2)) / 2 / self.rows.total_weight

    def mean_loss(self, flat: Array) -> float:
        """The cost without its penalty, from the forward pass alone."""
        rows, xp, network = self.rows, self.rows.xp, self.network
        layers = network.layers(xp, xp.cast(flat, rows.dtype))

        def total(block: Block) -> Array:
            z = network.forward(xp, layers, block.X)[0]
            return network.total_loss(xp, z, block.y, block.shares(xp))

        return float(rows.sum(total, scratch=network.scratch, at_least=256)) / rows.total_weight

    def untrained_loss(self) -> float:
        """The mean loss with all weights 0."""
        loss, outputs = self.network.loss, self.network.sizes[-1]
        if not loss.has_classes:
            return float(self.rows.xp.sum(self.rows.targets().mean(2))) / 2
        return math.log(outputs) if loss.couples_outputs else outputs * math.log(2)

    def reference_loss(self) -> Callable[[Array], float]:
        """From x to the larger of the loss there, on a few rows, and the untrained one on all."""
        few, untrained = replace(self, rows=self.rows.sample(512)), self.untrained_loss()
        return lambda x: max(few.mean_loss(x), untrained)
