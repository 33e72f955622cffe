"""A neural network that classifies."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from xpml.backend import HOST, move, namespace_of
from xpml.base.classifier import Classifier
from xpml.data import settings
from xpml.data.arrays import working_dtype
from xpml.data.labels import read_labels
from xpml.files.fields import Fields
from xpml.models.network_base import NetworkModel
from xpml.objectives.networks import ACTIVATIONS
from xpml.objectives.public import read_thetas
from xpml.optimize.monitor import Progress


class MLPClassifier(NetworkModel, Classifier):
    """Minimises the mean cross-entropy of a network's outputs, plus λ Σⱼ ‖Θⱼ'‖² / 2m.

    Args:
        hidden_layer_sizes: The units in each hidden layer.
        activation: "relu", "sigmoid" or "tanh".
        l2: λ, or "auto" to estimate it as the network trains. Biases are not penalised.
        dropout: The share of hidden units that each row leaves out in training.
        multiclass: For three or more classes, "softmax", or "one_vs_all" for a sigmoid each.
        class_weight: "balanced", or a dict from label to a factor on its rows' weights.
        standardize: Whether to train and penalise on scaled features. `coefs_` is for raw ones.
        early_stopping: Whether to hold rows out, and keep the weights that do best on them.
        validation_fraction: The share of rows held out.
        patience: The epochs or steps without a new best after which to stop.
        solver: "adam", which is "auto"; "sgd"; or on all rows at once "lbfgs" or "gd".
        learning_rate: "auto" for a rate and schedule that adapt, or a fixed number.
        batch_size: The rows in a mini-batch; "auto" is up to 256.
        momentum: For "sgd" and "gd", or Adam's β₁.
        shuffle: Whether each epoch takes the rows in a new random order.
        max_iter: The most epochs, or steps on all rows.
        tol: The relative gain in cost below which training has levelled off; 0 runs every epoch.
        verbose: Whether to show a progress bar.
        callback: Called with a `Progress` after each epoch; returning `True` ends the fit.
        warm_start: Whether to start from the last fit.
        random_state: The seed of the first weights, the batches and the dropout.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        classes_: The labels, in the order of the outputs. Two classes share one output.
        coefs_: Each layer's weights, (inputs, units).
        intercepts_: Each layer's biases, (units,).
        l2_: The λ that the weights were last trained with.
        validation_curve_: With early stopping, the held-out loss after each epoch.
        best_iteration_: With early stopping, the epoch whose weights were kept, from 1.

    Example:
        >>> import xpml
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]
        >>> xpml.MLPClassifier(random_state=0).fit(X, y).predict([[1, 0]]).tolist()
        ['other']
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        *,
        activation: str = "relu",
        l2: float | str = "auto",
        dropout: float = 0.0,
        multiclass: str = "softmax",
        class_weight: Any = None,
        standardize: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        patience: int = 10,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        momentum: float | str = "auto",
        shuffle: bool = True,
        max_iter: int = 1000,
        tol: float | str = "auto",
        verbose: bool = False,
        callback: Callable[[Progress], object] | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        cls._declare_classes(fitted, cls._declare_network(fitted, resuming))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (m, n) and m labels of any type. A weight of 2 is a row twice."""
        with self._fitting(X, sample_weight, self._is_warm()) as rows:
            self._train(self._with_labels(rows, y)[0], self._loss)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one stochastic epoch on these rows. The first call needs all the `classes`."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            self._train_once(self._with_batch_labels(rows, y, classes), self._loss)
        return self

    @classmethod
    def from_weights(
        cls,
        thetas: Sequence[Any],
        classes: Any,
        activation: str = "sigmoid",
        multiclass: str = "one_vs_all",
    ) -> Self:
        """A fitted network from each layer's Θ, of shape (units, 1 + inputs) with the bias first.

        Output j stands for `classes[j]`. A single output is the logit of the second of two classes.

        >>> import xpml
        >>> either = xpml.MLPClassifier.from_weights([[[-10, 20, 20]]], classes=["no", "yes"])
        >>> either.predict([[0, 0], [0, 1]]).tolist()
        ['no', 'yes']
        """
        thetas, labels = read_thetas(thetas), read_labels(classes, HOST, "classes")
        xp, count, outputs = namespace_of(thetas[0]), len(labels.codes), thetas[-1].shape[0]
        if len(labels.classes) != count or count != max(outputs, 2):
            raise ValueError(f"classes must be {max(outputs, 2)} distinct labels, to match thetas.")
        hidden = tuple(theta.shape[0] for theta in thetas[:-1])
        model = cls(hidden, activation=activation, multiclass=multiclass)
        model._activation_ = settings.choice("activation", activation, *ACTIVATIONS)
        model._keep_classes(labels.classes[labels.codes], outputs, xp)
        with xp.active():
            dtype = working_dtype(xp, None, *thetas)
            layers = [xp.astype(theta, dtype).T for theta in move(thetas, xp)]
            model.coefs_ = [theta[1:, :] for theta in layers]
            model.intercepts_ = [theta[0, :] for theta in layers]
        model.n_features_in_ = thetas[0].shape[1] - 1
        return model
