"""The formulas themselves, for people who bring their own optimiser.

Each function returns `(cost, gradient)` on the backend that holds X.
"""

from xpml.objectives.public import collaborative, linear, logistic, network, softmax

__all__ = ["collaborative", "linear", "logistic", "network", "softmax"]
