"""The costs as plain functions of arrays. They run the code that trains the estimators."""

from collections.abc import Sequence
from typing import Any

from xpml.backend import Array, move, namespace_of
from xpml.data import Rows, settings
from xpml.data.arrays import as_numbers, require_finite, working_dtype
from xpml.data.headers import with_columns_like
from xpml.data.indexes import require_aligned, require_order_of_columns, row_index
from xpml.data.native import column_names
from xpml.data.tables import read_table
from xpml.data.targets import read_targets
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import LOGISTIC, SOFTMAX, SQUARED, Loss
from xpml.objectives.networks import ACTIVATIONS, Network, NetworkObjective, flattened
from xpml.objectives.penalties import Penalty


def linear(theta: Any, X: Any, y: Any, l2: float = 0) -> tuple[Array, Array]:
    """The least-squares cost (‖Xθ − y‖² + λ‖θ'‖²) / 2m and its gradient.

    X is (m, n), with no column of ones. `theta` is (1 + n,), intercept first, and y is (m,); or
    they are (1 + n, k) and (m, k), and the k costs are summed. The cost is a 0-d array and the
    gradient has the shape of `theta`.

    >>> from xpml import objectives
    >>> cost, gradient = objectives.linear([0.0, 1.0], [[1], [2]], [2, 4])
    >>> float(cost), gradient.tolist()
    (1.25, [-1.5, -2.5])
    """
    return _linear_model(SQUARED, theta, X, y, l2)


def logistic(theta: Any, X: Any, y: Any, l2: float = 0) -> tuple[Array, Array]:
    """The mean cross-entropy of g(Xθ), plus λ‖θ'‖² / 2m, and its gradient.

    Shapes are as in `linear`, and y lies in [0, 1]. With a one-hot y this is one-vs-all.

    >>> from xpml import objectives
    >>> cost, gradient = objectives.logistic([0.0, 0.0], [[1], [3]], [0, 1])
    >>> round(float(cost), 3), gradient.tolist()
    (0.693, [0.0, -0.5])
    """
    return _linear_model(LOGISTIC, theta, X, y, l2)


def softmax(theta: Any, X: Any, Y: Any, l2: float = 0) -> tuple[Array, Array]:
    """The cost mean(logsumexp(z) − z_y) + λ‖Θ'‖² / 2m with z = XΘ, and its gradient.

    X is (m, n), `theta` is (1 + n, k) with the intercepts first, and Y is one-hot, (m, k).

    >>> from xpml import objectives
    >>> cost, gradient = objectives.softmax([[0, 0, 0], [0, 0, 0]], [[1]], [[0, 1, 0]])
    >>> round(float(cost), 3), gradient.shape
    (1.099, (2, 3))
    """
    return _linear_model(SOFTMAX, theta, X, Y, l2)


def network(
    thetas: Sequence[Any],
    X: Any,
    Y: Any,
    l2: float = 0,
    *,
    activation: str = "sigmoid",
    output: str = "sigmoid",
) -> tuple[Array, list[Array]]:
    """A network's mean loss plus λ Σⱼ ‖Θⱼ'‖² / 2m, and its gradient by backpropagation.

    Each of `thetas` is (units, 1 + inputs) with the bias first, and the gradient is a list of the
    same shapes. X is (m, n) and Y is (m, outputs). The hidden `activation` is "sigmoid", "tanh" or
    "relu". The `output` is "sigmoid" or "softmax" with cross-entropy, or "identity" with half the
    squared error.

    >>> from xpml import objectives
    >>> cost, gradients = objectives.network([[[0, 0]], [[0, 0]]], [[1]], [[1]])
    >>> round(float(cost), 3), gradients[1].tolist()
    (0.693, [[-0.5, -0.25]])
    """
    losses = {"sigmoid": LOGISTIC, "softmax": SOFTMAX, "identity": SQUARED}
    loss, given = losses[settings.choice("output", output, *losses)], list(thetas)
    thetas = read_thetas(given)
    require_order_of_columns((column_names(given[0]) or [])[1:], "thetas[0]", X, "X")
    require_order_of_columns(row_index(given[-1]), "thetas[-1]", Y, "Y")
    rows = _rows(loss, X, Y, *thetas)
    xp, sizes = rows.xp, (thetas[0].shape[1] - 1, *(theta.shape[0] for theta in thetas))
    if (sizes[0], sizes[-1]) != (rows.n_features, rows.n_outputs):
        raise ValueError(
            f"thetas map {sizes[0]} features to {sizes[-1]} outputs, but X has {rows.n_features} "
            f"columns and Y has {rows.n_outputs}: X needs no column of ones."
        )
    activation = settings.choice("activation", activation, *ACTIVATIONS)
    layout = Network(sizes, loss, ACTIVATIONS[activation])
    with xp.active():
        flat = flattened(xp, [xp.cast(theta, xp.double).T for theta in move(thetas, xp)])
        penalties = layout.penalties(xp, settings.number("l2", l2))
        cost, gradient = NetworkObjective(rows, layout, penalties)(flat)
        if not xp.all_finite(gradient):
            rows.locate_missing()
        gradients = layout.layers(xp, xp.cast(gradient, rows.dtype))
        return xp.cast(cost, rows.dtype), [layer.T for layer in gradients]


def collaborative(
    item_factors: Any, user_factors: Any, Y: Any, R: Any, l2: float = 0
) -> tuple[Array, tuple[Array, Array]]:
    """The cost (‖(XΘᵀ − Y) ⊙ R‖² + λ‖X‖² + λ‖Θ‖²) / 2, and its gradients for X and for Θ.

    X is `item_factors`, (items, k), and Θ is `user_factors`, (users, k). Y and R are (items,
    users), with R non-zero where Y has a rating. Elsewhere Y may hold anything, even NaN.

    >>> from xpml import objectives
    >>> Y, R = [[5, 0]], [[1, 0]]
    >>> cost, (for_items, for_users) = objectives.collaborative([[1]], [[2], [9]], Y, R)
    >>> float(cost), for_items.tolist(), for_users.tolist()
    (4.5, [[-6.0]], [[-3.0], [0.0]])
    """
    names, l2 = ("Y", "R", "item_factors", "user_factors"), settings.number("l2", l2)
    require_aligned(Y=Y, R=R, item_factors=item_factors)
    R = with_columns_like(R, "R", Y, "Y")
    # The gradients are plain arrays in the order of the factors, so those are never rearranged.
    require_order_of_columns(row_index(user_factors), "user_factors", Y, "Y")
    factor_names = column_names(user_factors)
    require_order_of_columns(factor_names, "user_factors", item_factors, "item_factors")
    tables = map(read_table, (Y, R, item_factors, user_factors), names)
    Y, R, X, Theta = (table.values for table in tables)
    if not (Y.shape == R.shape == (X.shape[0], Theta.shape[0]) and X.shape[1] == Theta.shape[1]):
        shapes = ", ".join(
            f"{name} {tuple(part.shape)}"
            for name, part in zip(names, (Y, R, X, Theta), strict=True)
        )
        raise ValueError(f"Y and R must be items × users, and the factors equally wide: {shapes}.")
    xp = namespace_of(Y)
    with xp.active():
        dtype = working_dtype(xp, None, X, Theta)
        Y, R, X, Theta = (xp.cast(move(part, xp), dtype) for part in (Y, R, X, Theta))
        Y = xp.where(R != 0, Y, 0.0)
        for name, part in zip(names, (Y, R, X, Theta), strict=True):
            require_finite(part, name)
        E = xp.where(R != 0, xp.matmul(X, Theta.T) - Y, 0.0)
        cost = (xp.sum(E * E) + l2 * (xp.sum(X * X) + xp.sum(Theta * Theta))) / 2
        return cost, (xp.matmul(E, Theta) + l2 * X, xp.matmul(E.T, X) + l2 * Theta)


def read_thetas(thetas: Sequence[Any]) -> list[Array]:
    """A network's layers as finite matrices that fit together."""
    layers = [as_numbers(theta, f"thetas[{j}]") for j, theta in enumerate(thetas)]
    if not layers or any(theta.ndim != 2 or 0 in theta.shape for theta in layers):
        raise ValueError("thetas must be a list with a matrix for each layer.")
    for j, theta in enumerate(layers):
        require_finite(theta, f"thetas[{j}]")
        if j and theta.shape[1] != 1 + layers[j - 1].shape[0]:
            raise ValueError(
                f"thetas[{j}] has {theta.shape[1]} columns, but needs "
                f"{1 + layers[j - 1].shape[0]}: the bias, then one for each unit before it."
            )
    return layers


def _linear_model(loss: Loss, theta: Any, X: Any, y: Any, l2: float) -> tuple[Array, Array]:
    if (labels := row_index(theta)) is not None:
        require_order_of_columns(labels[1:], "theta", X, "X")
    y, theta = with_columns_like(y, "y", theta, "theta"), as_numbers(theta, "theta")
    rows = _rows(loss, X, y, theta)
    xp, wanted = rows.xp, (1 + rows.n_features, rows.n_outputs)
    if tuple(theta.shape) != wanted and (*theta.shape, 1) != wanted:
        raise ValueError(
            f"theta has shape {tuple(theta.shape)}, but X and y call for "
            f"{wanted if wanted[1] > 1 else wanted[:1]}: the intercept first, and no column of "
            "ones in X."
        )
    with xp.active():
        columns = xp.reshape(xp.cast(move(theta, xp), xp.double), wanted)
        costs, gradient = LinearObjective(rows, loss, Penalty(settings.number("l2", l2)))(columns)
        if not xp.all_finite(gradient):  # An overflow is left for the caller's optimiser to see.
            require_finite(theta, "theta")
            rows.locate_missing()
        gradient = xp.reshape(xp.cast(gradient, rows.dtype), tuple(theta.shape))
        return xp.cast(xp.sum(costs), rows.dtype), gradient


def _rows(loss: Loss, X: Any, y: Any, *parameters: Array) -> Rows:
    """X and y as rows on X's device, with y checked against what the loss can take."""
    name = "Y" if loss.couples_outputs else "y"
    require_aligned(X=X, **{name: y})
    X, names = read_table(X)
    with (xp := namespace_of(X)).active():
        y = read_targets(y, xp, X.shape[0], name)
        y = xp.reshape(xp.cast(y, xp.double), (X.shape[0], -1))
        if loss.has_classes and xp.any((y < 0) | (y > 1)):
            raise ValueError(f"{name} must lie between 0 and 1: pass 0/1 or one-hot labels.")
        if loss.couples_outputs and xp.any(xp.abs(xp.sum(y, axis=1) - 1) > 1e-4):
            raise ValueError("Each row of Y must sum to 1: pass one-hot labels.")
    return Rows(xp, X, working_dtype(xp, None, X, *parameters), names, y=y)
