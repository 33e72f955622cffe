"""Classic machine learning, written once against the Array API and fast on NumPy and CuPy."""

from xpml import metrics, objectives
from xpml.backend import available_backends, set_backend, use_backend
from xpml.backend.report import show_config
from xpml.exceptions import (
    BackendUnavailableError,
    ConvergenceWarning,
    DivergenceError,
    NotFittedError,
)
from xpml.models.linear_regression import LinearRegression
from xpml.models.logistic_regression import LogisticRegression
from xpml.models.mlp_classifier import MLPClassifier
from xpml.models.mlp_regressor import MLPRegressor
from xpml.solvers.minimize import Minimum, check_gradient, minimize
from xpml.solvers.monitor import Progress

__version__ = "0.1.0"

__all__ = [
    "BackendUnavailableError",
    "ConvergenceWarning",
    "DivergenceError",
    "LinearRegression",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "Minimum",
    "NotFittedError",
    "Progress",
    "available_backends",
    "check_gradient",
    "metrics",
    "minimize",
    "objectives",
    "set_backend",
    "show_config",
    "use_backend",
]
