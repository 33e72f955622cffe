"""Importing the optional dependencies."""

import importlib
from typing import Any


def optional(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'Run pip install "xpml[{extra}]", or in a clone pip install ".[{extra}]".'
        ) from error
