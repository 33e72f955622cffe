"""The errors and warnings that xpml raises besides `ValueError` and `TypeError`."""

import contextlib
import os
import sys
import warnings


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class BackendUnavailableError(RuntimeError):
    """The backend that was asked for cannot run on this machine."""


class DivergenceError(ArithmeticError):
    """The cost blew up instead of falling."""


class TooLargeError(ValueError):
    """Finite values overflowed the float in use."""


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its optimum, or has none."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the caller's line outside this package."""
    internal = os.path.dirname(__file__) + os.sep, contextlib.__file__
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(internal):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
