"""Calling other libraries in one way."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bench.harness import Run

TOLERANCES = [1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8, 1e-10]


def load(path: str) -> Any:
    """The object with this dotted name, imported only now."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def fitted(path: str, *data: Any, **settings: Any) -> Iterator[Run]:
    """One attempt: fit that estimator."""
    estimator = load(path)
    yield lambda: estimator(**settings).fit(*data)


def tightening(run: Callable[..., Any]) -> Iterator[Run]:
    """Attempts at `run(tol=...)`, from loose to tight."""
    return (partial(run, tol=tol) for tol in TOLERANCES)


def logistic_penalty(estimator: type, l2: float) -> dict[str, float]:
    """λ under the name that this version of a scikit-learn-style estimator uses."""
    return {"alpha": l2} if "alpha" in inspect.signature(estimator).parameters else {"C": 1 / l2}


def on_torch(attempts: Callable[..., Iterator[Run]], *arrays: Any) -> Iterator[Run]:
    """`attempts(*tensors)` on the same GPU memory, with scikit-learn's Array API dispatch on."""
    import sklearn
    import torch

    def dispatched(attempt: Run) -> Any:
        with sklearn.config_context(array_api_dispatch=True):
            return attempt()

    for attempt in attempts(*map(torch.from_dlpack, arrays)):
        yield partial(dispatched, attempt)
