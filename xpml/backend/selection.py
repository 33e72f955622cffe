"""Choosing the backend that a fit runs on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from xpml import speed
from xpml.backend.host import HOST
from xpml.backend.namespace import Namespace
from xpml.exceptions import BackendUnavailableError

_NAMES = ("numpy", "cupy", "auto")
_INSTALL = (
    'run pip install "xpml[cuda12]" or "xpml[cuda13]" (in a clone, ".[cuda12]" or ".[cuda13]"), '
    "whichever matches the CUDA version that nvidia-smi reports"
)

_process_choice: str | None = None
_scoped_choice: ContextVar[str | None] = ContextVar("xpml_backend", default=None)


def set_backend(name: str | None) -> None:
    """Fit on "numpy", "cupy" or "auto" from now on, in every thread. `None` undoes the choice.

    >>> import xpml
    >>> xpml.set_backend("auto")
    >>> xpml.set_backend(None)
    """
    global _process_choice
    _process_choice = None if name is None else _usable(name, "backend")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Fit on "numpy", "cupy" or "auto" inside a `with` block, in this thread or task only.

    >>> import xpml
    >>> with xpml.use_backend("numpy"):
    ...     model = xpml.LinearRegression().fit([[0], [1]], [1, 3])
    """
    token = _scoped_choice.set(_usable(name, "backend"))
    try:
        yield
    finally:
        _scoped_choice.reset(token)


def available_backends() -> list[str]:
    """The backends that work on this machine. The first call tries the GPU.

    >>> import xpml
    >>> xpml.available_backends()[0]
    'numpy'
    """
    return ["numpy"] if gpu_problem() else ["numpy", "cupy"]


def gpu_problem() -> str | None:
    """Why CuPy cannot run here and what to do about it, or `None` if it can."""
    try:
        return _lasting_gpu_problem()
    except Exception as error:  # Such as a full device, so the next call tries again.
        return f"CuPy fails on this device ({error}): free it, or {_INSTALL}"


@cache
def _lasting_gpu_problem() -> str | None:
    try:
        import cupy
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        return f"CuPy {state}: {_INSTALL}"
    try:  # CuPy imports without a driver, so only real work proves anything.
        ones = cupy.ones((2, 2))
        float((ones @ ones).sum())
    except Exception as error:
        if "InsufficientDriver" in str(error):
            return "the NVIDIA driver is missing or too old for this CuPy: install a current one"
        if "NoDevice" in str(error):
            return "no CUDA device is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES"
        raise
    return None


def _usable(name: object, source: str) -> str:
    if not isinstance(name, str) or name not in _NAMES:
        raise ValueError(f"{source} must be 'numpy', 'cupy' or 'auto', not {name!r}.")
    if name == "cupy" and gpu_problem():
        raise BackendUnavailableError(f"The 'cupy' backend cannot run, because {gpu_problem()}.")
    return name


def selected_backend() -> str | None:
    """The choice in force for estimators that make none, or `None` to follow the data."""
    chosen = _scoped_choice.get() or _process_choice
    if chosen is None and (from_environment := os.environ.get("XPML_BACKEND")):
        return _usable(from_environment, "XPML_BACKEND")
    return chosen


def named_namespace(name: str) -> Namespace:
    """The namespace of a backend; "auto" is the GPU if one works."""
    if _usable(name, "backend") == "numpy" or gpu_problem():
        return HOST
    from xpml.backend.cuda import current_namespace

    return current_namespace()


def fitting_namespace(requested: str | None, home: Namespace, n_values: float) -> Namespace:
    """Where to fit on so many values that live on `home`, given the `backend` argument."""
    if home.on_gpu and requested == "cupy":
        return home
    name = selected_backend() if requested is None else _usable(requested, "backend")
    if name is None or (home.on_gpu and name != "numpy"):
        return home
    if name == "auto" and (n_values < speed.AUTO_GPU_VALUES or gpu_problem()):
        return home
    return named_namespace(name)
