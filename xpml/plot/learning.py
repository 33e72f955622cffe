"""How a model's error falls: with each step of its solver, and with more rows to learn from."""

from typing import Any

import numpy as np

from xpml.base.supervised import Supervised
from xpml.data import settings
from xpml.data.arrays import require_finite
from xpml.data.tables import read_table
from xpml.plot.common import axes, fitted, last_step, literal, on_host
from xpml.plot.refits import Examples, is_classifier, split, training_sizes, unfitted


def loss_curve(model: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The cost after each step of a fitted model, of `minimize`, or in a list.

    A network's validation loss is drawn too. The scale is logarithmic if costs fall tenfold.

    >>> import xpml
    >>> model = xpml.LogisticRegression().fit([[0], [1], [2], [3]], [0, 1, 0, 1])
    >>> xpml.plot.loss_curve(model).get_ylabel()
    'cost'
    """
    is_model = hasattr(model, "fit")
    costs = fitted(model, "loss_curve_") if is_model else getattr(model, "history", model)
    costs = on_host(costs, "costs")
    if costs.ndim != 1 or not len(costs):
        raise ValueError(
            "There is no curve to draw: pass a list of costs, or a model that was fitted step by "
            "step, such as with solver='gd'."
        )
    ax = axes(ax)
    held_out = getattr(last_step(model), "validation_curve_", [])
    steps, marker = np.arange(1, len(costs) + 1), "o" if len(costs) <= 30 else None
    [line] = ax.plot(steps, costs, marker=marker, markersize=4)
    line.set_label(literal(label) if label else "training" if held_out else None)
    if held_out:
        name = literal(f"{label}, validation") if label else "validation"
        ax.plot(np.arange(1, len(held_out) + 1), held_out, "--", color=line.get_color(), label=name)
    if 0 < 10 * costs.min() < costs.max():
        ax.set_yscale("log")
    ax.set(xlabel="step or epoch", ylabel="cost")
    ax.xaxis.get_major_locator().set_params(integer=True)
    if label or held_out:
        ax.legend()
    return ax


def learning_curve(
    model: Any,
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    validation: tuple[Any, ...] | None = None,
    sizes: Any = None,
    shuffle: bool | str = "auto",
    sample_weight: Any = None,
    label: str | None = None,
) -> Any:
    """The training and held-out error of copies of a model, fitted on more and more rows of X.

    The error is half the mean squared error, or the log loss of `predict_proba`, with no penalty.
    Curves that meet high up call for a richer model; a gap calls for more rows or more penalty.

    Args:
        model: A regressor, a classifier or a pipeline. It is left as it is.
        X: The rows, of shape (m, n).
        y: Their targets or labels.
        ax: The axes to draw on.
        validation: The held-out (X, y) or (X, y, sample_weight). By default it is a fifth of X.
        sizes: The numbers of training rows. By default ten even steps, or every number up to 20.
        shuffle: Whether to shuffle the rows, with a fixed seed; "auto" does unless there is a
            `validation`. Classes are taken in proportion either way.
        sample_weight: The weights of X's rows.
        label: A name for the two curves, to compare models on one `ax`.

    Example:
        >>> import xpml
        >>> X, y = [[1], [2], [3], [4]], [1, 3, 2, 5]
        >>> model, held_out = xpml.LinearRegression(), ([[0], [5]], [0, 5])
        >>> xpml.plot.learning_curve(model, X, y, validation=held_out).get_xlabel()
        'training rows'
    """
    if not all(hasattr(model, method) for method in ("fit", "predict", "get_params")):
        raise TypeError(f"learning_curve needs a regressor or a classifier, not {model!r:.80}.")
    if validation is not None and not (
        type(validation) in (tuple, list) and len(validation) in (2, 3)
    ):
        raise TypeError("validation must be (X, y) or (X, y, sample_weight).")
    chosen = settings.flag_or_auto("shuffle", shuffle)
    shuffle = validation is None if chosen is None else chosen
    has_labels = is_classifier(model)
    given = Examples.read(has_labels, X, y, sample_weight)
    if isinstance(model, Supervised):  # A fit would name the row's place among those picked.
        values, names = read_table(given.X, sparse=True)
        require_finite(values, "X", names)
    order, spare = split(given, shuffle, holds_out=validation is None)
    held_out = given.taken(spare) if validation is None else given.like(*validation)
    counts, errors = training_sizes(sizes, len(order), given.n_classes), []
    for count in counts:
        part = given.taken(order[:count])
        try:
            copy = part.fitted(unfitted(model))
        except ValueError as error:
            error.add_note(f"learning_curve had picked {count} rows for this fit: see its sizes.")
            raise
        errors.append((part.error_of(copy), held_out.error_of(copy)))

    ax, (on_training, on_held_out) = axes(ax), np.array(errors).T
    prefix, dots = f"{label}, " if label else "", {"marker": "o", "markersize": 4}
    [line] = ax.plot(counts, on_training, label=literal(f"{prefix}training"), **dots)
    name = literal(f"{prefix}held out")
    ax.plot(counts, on_held_out, "--", color=line.get_color(), label=name, **dots)
    if on_held_out.max() > 30 * on_held_out.min() > 0:  # Wild small fits would flatten the rest.
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(on_held_out.min())))
    ax.set_xlabel("training rows")
    ax.set_ylabel("cross-entropy" if has_labels else "half the mean squared error")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend()
    return ax
