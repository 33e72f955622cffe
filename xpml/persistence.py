"""Saving chains of models, and loading any model file."""

import io
import os
from collections.abc import Sequence
from contextlib import nullcontext
from textwrap import shorten
from typing import Any

from xpml.base.estimator import Estimator
from xpml.base.saving import loaded
from xpml.files.header import read_models, write_models
from xpml.models.pipeline import Pipeline


def save(models: Estimator | Pipeline | Sequence[Estimator], path: Any) -> None:
    """Write a fitted model, a `Pipeline` or a list of models to a path or a binary stream.

    An existing file is replaced only once the new one is complete.

    >>> import xpml
    >>> X, y = [[1], [2], [3]], [1, 4, 9]
    >>> squares = xpml.PolynomialFeatures(2).fit(X)
    >>> xpml.save([squares, xpml.LinearRegression().fit(squares.transform(X), y)], "chain.npz")
    >>> xpml.load("chain.npz")
    [PolynomialFeatures(), LinearRegression()]
    """
    if isinstance(models, Estimator | Pipeline):
        models.save(path)
        return
    steps: list[Any] = list(models) if isinstance(models, list | tuple) and models else [models]
    if foreign := [step for step in steps if not isinstance(step, Estimator)]:
        raise TypeError(
            f"A model file holds only xpml's own models, not {shorten(repr(foreign[0]), 80)}: "
            "one of them, a non-empty list, or an xpml.Pipeline, whose TableEncoder takes text. "
            "For scikit-learn's pipeline of such models, pass xpml.Pipeline(list(pipeline))."
        )
    write_models(path, [step._contents() for step in steps], group=True)


def load(path: Any) -> Any:
    """The model, pipeline or list of models in a file or a binary stream, with NumPy's arrays.

    No code is run, and a file that is damaged, foreign or too new is a `ValueError`.

    >>> import xpml
    >>> xpml.LinearRegression().fit([[0], [1]], [1, 3]).save("line.npz")
    >>> xpml.load("line.npz").predict([[2]]).round(6).tolist()
    [5.0]
    """
    if isinstance(path, io.TextIOBase):
        raise TypeError("The stream is open for text, but a model is binary: open it with 'rb'.")
    is_stream = hasattr(path, "read")
    with nullcontext(path) if is_stream else open(os.fspath(path), "rb") as source:
        # A model file is read from its end, which a pipe cannot go back from.
        can_seek = hasattr(source, "seekable") and source.seekable()
        file = source if can_seek else io.BytesIO(source.read())
        try:
            contents, group = read_models(file)
            models = [loaded(model) for model in contents]
            if isinstance(group, dict):
                (pipeline := Pipeline(models, **group))._require_whole()
                return pipeline
        except MemoryError:
            raise
        except Exception as error:  # Damaged bytes make zipfile and NumPy raise almost anything.
            name = "The stream" if is_stream else os.fsdecode(path)
            cause = error if type(error) is ValueError else f"it is damaged or foreign ({error})"
            raise ValueError(f"{name} cannot be loaded as an xpml model: {cause}.") from error
    return models if group else models[0]
