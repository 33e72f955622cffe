"""Classic machine learning, written once against the Array API and fast on NumPy and CuPy."""

from xpml import metrics, objectives, plot
from xpml.backend import available_backends, set_backend, use_backend
from xpml.backend.report import show_config
from xpml.data.rating_matrix import ratings_from_matrix
from xpml.exceptions import (
    BackendUnavailableError,
    ConvergenceWarning,
    DivergenceError,
    NotFittedError,
)
from xpml.metrics.summary import Summary
from xpml.models.anomaly_detector import GaussianAnomalyDetector
from xpml.models.collaborative_filter import CollaborativeFilter
from xpml.models.factor_model import Recommendations
from xpml.models.k_means import KMeans
from xpml.models.linear_regression import LinearRegression
from xpml.models.logistic_regression import LogisticRegression
from xpml.models.mlp_classifier import MLPClassifier
from xpml.models.mlp_regressor import MLPRegressor
from xpml.models.pca import PCA
from xpml.models.pipeline import Pipeline
from xpml.models.polynomial_features import PolynomialFeatures
from xpml.models.standard_scaler import StandardScaler
from xpml.models.table_encoder import TableEncoder
from xpml.optimize.minimize import Minimum, check_gradient, minimize
from xpml.optimize.monitor import Progress
from xpml.persistence import load, save
from xpml.solvers.linear.search.run import PenaltyPath

__version__ = "0.2.0"

__all__ = [
    "PCA",
    "BackendUnavailableError",
    "CollaborativeFilter",
    "ConvergenceWarning",
    "DivergenceError",
    "GaussianAnomalyDetector",
    "KMeans",
    "LinearRegression",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "Minimum",
    "NotFittedError",
    "PenaltyPath",
    "Pipeline",
    "PolynomialFeatures",
    "Progress",
    "Recommendations",
    "StandardScaler",
    "Summary",
    "TableEncoder",
    "available_backends",
    "check_gradient",
    "load",
    "metrics",
    "minimize",
    "objectives",
    "plot",
    "ratings_from_matrix",
    "save",
    "set_backend",
    "show_config",
    "use_backend",
]
