"""Every dense estimator with data that suits it, for tests of what they all promise."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import host
from xpml.backend import is_array


@dataclass
class Subject:
    estimator: type
    method: str  # The one that shows most of the fitted state.
    settings: dict = field(default_factory=dict)
    classes: int = 0

    def __call__(self, **settings):
        return self.estimator(**self.settings | settings)

    def data(self, m=120, n=4):
        """Whole numbers from 0 to 255, which every dtype under test holds exactly."""
        X = datasets.correlated(m, n)
        y = datasets.labels_for(X, self.classes) if self.classes else datasets.regression(m, n)[1]
        return np.clip(X * 35 + 128, 0, 255).round(), y

    def answer(self, model, X):
        return getattr(model, self.method)(X)

    def outcome(self, X, y, **settings):
        return host(self.answer(self(**settings).fit(X, y), X))


FEW_EPOCHS = {"max_iter": 2, "tol": 0, "random_state": 0}
SMALL_NETWORK = {"hidden_layer_sizes": 64, "activation": "tanh"} | FEW_EPOCHS
SUBJECTS = {
    "linear": Subject(xpml.LinearRegression, "predict"),
    "linear-lbfgs": Subject(xpml.LinearRegression, "predict", {"solver": "lbfgs", "tol": 1e-14}),
    "logistic": Subject(xpml.LogisticRegression, "predict_proba", {"tol": 1e-12}, classes=2),
    "softmax": Subject(xpml.LogisticRegression, "predict_proba", {"tol": 1e-12}, classes=3),
    "sgd": Subject(
        xpml.LinearRegression, "predict", {"solver": "sgd", "learning_rate": 1e-9} | FEW_EPOCHS
    ),
    "pca": Subject(xpml.PCA, "transform", {"n_components": 2}),
    "detector": Subject(xpml.GaussianAnomalyDetector, "decision_function"),
    "scaler": Subject(xpml.StandardScaler, "transform"),
    "network-classifier": Subject(xpml.MLPClassifier, "predict_proba", SMALL_NETWORK, classes=3),
    "network-regressor": Subject(xpml.MLPRegressor, "predict", SMALL_NETWORK | {"solver": "lbfgs"}),
}
every_estimator = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=list(SUBJECTS))


def fitted_arrays(model):
    public = (value for name, value in vars(model).items() if name[-1] == "_" and name[0] != "_")
    flat = (item for value in public for item in (value if isinstance(value, list) else [value]))
    return [value for value in flat if is_array(value) and value.ndim]
