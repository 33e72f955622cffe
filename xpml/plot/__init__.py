"""Pictures of models and data, from any backend's arrays. They need the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the matplotlib axes.
"""

from xpml.plot.components import explained_variance
from xpml.plot.learning import learning_curve, loss_curve
from xpml.plot.penalties import penalty_path
from xpml.plot.probabilities import calibration
from xpml.plot.regions import decision_boundary, density_contours
from xpml.plot.sheets import images

__all__ = [
    "calibration",
    "decision_boundary",
    "density_contours",
    "explained_variance",
    "images",
    "learning_curve",
    "loss_curve",
    "penalty_path",
]
