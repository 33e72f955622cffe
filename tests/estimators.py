"""Every dense estimator with data that suits it, for tests of what they all promise."""

from dataclasses import dataclass, field
from inspect import signature

import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import host
from xpml.backend import is_array
from xpml.base.saving import MODELS

#: The models whose input is a matrix of numbers. A new one gets the shared tests by being here.
TABLE_MODELS = [
    kind
    for kind in MODELS.values()
    if "X" in signature(kind.fit).parameters and not kind._takes_raw
]
FEW_EPOCHS = {"max_iter": 2, "tol": 0, "random_state": 0}


@dataclass
class Subject:
    estimator: type
    settings: dict = field(default_factory=dict)
    classes: int = 0

    def __post_init__(self):
        if self.estimator._kind == "classifier":
            self.classes = self.classes or 3

    @property
    def method(self):
        """The one that shows most of the fitted state."""
        methods = "predict_proba", "decision_function", "transform", "predict"
        return next(name for name in methods if hasattr(self.estimator, name))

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


SMALL_NETWORK = {"hidden_layer_sizes": 64, "activation": "tanh"} | FEW_EPOCHS
# Those that need other settings than their defaults, or more than one set.
SUBJECTS = {
    "linear": Subject(xpml.LinearRegression),
    "linear-lbfgs": Subject(xpml.LinearRegression, {"solver": "lbfgs", "tol": 1e-14}),
    "logistic": Subject(xpml.LogisticRegression, {"tol": 1e-12}, classes=2),
    "softmax": Subject(xpml.LogisticRegression, {"tol": 1e-12}),
    "sgd": Subject(xpml.LinearRegression, {"solver": "sgd", "learning_rate": 1e-9} | FEW_EPOCHS),
    "pca": Subject(xpml.PCA, {"n_components": 2}),
    "GaussianAnomalyDetector": Subject(xpml.GaussianAnomalyDetector),
    "robust": Subject(xpml.GaussianAnomalyDetector, {"robust": True}),
    "mixture": Subject(xpml.GaussianAnomalyDetector, {"n_components": 2}),
    "polynomials": Subject(xpml.PolynomialFeatures, {"degree": 1}),  # Or the answer outgrows X.
    "network-classifier": Subject(xpml.MLPClassifier, SMALL_NETWORK),
    "network-regressor": Subject(xpml.MLPRegressor, SMALL_NETWORK | {"solver": "lbfgs"}),
}
_LISTED = {subject.estimator for subject in SUBJECTS.values()}
SUBJECTS |= {kind.__name__: Subject(kind) for kind in TABLE_MODELS if kind not in _LISTED}
every_estimator = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=list(SUBJECTS))


def fitted_arrays(model):
    public = (value for name, value in vars(model).items() if name[-1] == "_" and name[0] != "_")
    flat = (item for value in public for item in (value if isinstance(value, list) else [value]))
    return [value for value in flat if is_array(value) and value.ndim] or [model._anchor_array()]
