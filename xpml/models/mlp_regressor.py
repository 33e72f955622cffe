"""A neural network for one or many real targets."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from xpml.base.supervised import Regressor
from xpml.files.fields import Fields
from xpml.models.network_base import NetworkModel
from xpml.objectives.losses import SQUARED
from xpml.optimize.monitor import Progress


class MLPRegressor(NetworkModel, Regressor):
    """Minimises (‖output − y‖² + λ Σⱼ ‖Θⱼ'‖²) / 2m for a network with a linear last layer.

    The parameters are those of `MLPClassifier`, without `multiclass` and `class_weight`. With
    `standardize`, the targets are scaled as well as the features.

    Attributes:
        coefs_: Each layer's weights, (inputs, units), for unscaled X and y.
        intercepts_: Each layer's biases, (units,).
        l2_: The λ that the weights were last trained with.

    Example:
        >>> import numpy as np, xpml
        >>> X = np.linspace(-3, 3, 300)[:, None]
        >>> model = xpml.MLPRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
        >>> model.score(X, np.sin(X[:, 0])) > 0.99
        True
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        *,
        activation: str = "relu",
        l2: float | str = "auto",
        dropout: float = 0.0,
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
        if (cls._declare_targets(fitted) or [1]) != [cls._declare_network(fitted, resuming)]:
            raise ValueError("MLPRegressor should have an output for each target")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (m, n) and y of shape (m,) or (m, k). A weight of 2 is a row twice."""
        with self._fitting(X, sample_weight, self._is_warm()) as rows:
            self._train(self._with_targets(rows, y), SQUARED)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one stochastic epoch on these rows."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            self._train_once(self._with_targets(rows, y), SQUARED)
        return self
