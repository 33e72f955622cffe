"""Judges of the networks, and of logistic regression on a stream."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax
from scipy.stats import iqr

import xpml
from tests.backends import host
from tests.rig.cases import SOURCES, standardised

LOCAL = [source for source in SOURCES if source != "dask"]
_ENOUGH_ROWS = 100  # With fewer, a brief run has few steps, and five more rows are not "a few".


def _case(draw, sources=LOCAL):
    case = draw.case(sources, least_rows=12, most_values=6000, most_columns=60)
    weight = None if case.weight is None else case.weight[:1500]
    return replace(case, X=case.X[:1500], weight=weight)


def _loss(case, z, y, most=np.inf):
    """The mean loss of logits for labels, or of predictions for a matrix of targets."""
    z = z.reshape(len(y), -1)
    if y.ndim == 2:
        losses = ((z - y) ** 2).sum(axis=1) / 2
    else:
        z = np.c_[0 * z, z] if z.shape[1] == 1 else z
        losses = -log_softmax(z, axis=1)[np.arange(len(y)), y]
    has_weight = case.weights > 0
    return np.average(np.minimum(losses[has_weight], most), weights=case.weights[has_weight])


def _constant_loss(case, y):
    if y.ndim == 2:
        return _loss(case, np.average(y, 0, case.weights) + 0 * y, y)
    return _loss(case, np.tile(np.log(np.bincount(y, case.weights)), (len(y), 1)), y)


def _linear_share(case, y):
    """The share of y's variance that least squares explains, on rows that it was not fitted to."""
    has_weight = case.weights > 0
    A, root = standardised(case.X[has_weight]), np.sqrt(case.weights[has_weight])[:, None]
    Y = (y if y.ndim == 2 else np.eye(y.max() + 1)[y])[has_weight]
    Y = (Y - np.average(Y, 0, root[:, 0] ** 2)) * root
    U, sizes, _ = np.linalg.svd(np.c_[A, np.ones(len(A))] * root, full_matrices=False)
    U = U[:, sizes > 0.05 * sizes[0]]
    remainders = 1 - (U * U).sum(axis=1, keepdims=True)
    errors = np.where(remainders > 1e-6, (Y - U @ (U.T @ Y)) / np.maximum(remainders, 1e-6), Y)
    return 1 - (errors**2).sum() / max((Y**2).sum(), 1e-300)


def _streamed(case, model, y, **options):
    """The model after a few passes over the rows, in mixed batches of one size."""
    rng, m = case.draw.rng, len(y)
    size = max(case.draw.pick(8, 32, 100, m), m // 20)
    case.draw.facts += [model, f"batches of {size}"]
    passes = int(np.ceil(200 / (np.ceil(m / size) * np.clip(min(size, m) // 16, 1, 16))))
    for _ in range(min(passes, 30)):
        for rows in np.array_split(rng.permutation(m), np.ceil(m / size)):
            if (weight := case.weights[rows].astype(case.xp.width)).any():
                model.partial_fit(
                    case.stored(case.X[rows]), y[rows], **options, sample_weight=weight
                )
    case.draw.routes[f"{type(model).__name__}: {model.solver}, partial_fit"] += 1
    return model


def _fitted(case, model, y):
    """The model and its warning, which is fair only if it names a limit or a missing signal."""
    case.draw.facts.append(model)
    weight = None if case.weight is None else case.weight.astype(case.xp.width)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Stopped after max_iter|.* no better than a constant")
        model.fit(case.stored(case.X), y, weight)
    assert model.converged_ == (not caught)
    case.draw.routes[f"{type(model).__name__}: {model.solver}, {case.source}"] += 1


def _judge_network(draw, estimator):
    solver = draw.pick("auto", "auto", "auto", "sgd", "lbfgs", "gd")
    case = _case(draw, [s for s in LOCAL if s != "partial_fit" or solver in ("auto", "sgd")])
    is_regressor = estimator is xpml.MLPRegressor
    y = case.targets(draw.pick(1, 1, 2)) if is_regressor else case.labels(draw.pick(2, 2, 3))
    given = y.astype(case.xp.width) if is_regressor else y
    model = estimator(
        draw.pick(24, 24, (12, 8)),
        activation=draw.pick("relu", "relu", "relu", "tanh", "sigmoid"),
        l2=draw.pick("auto", "auto", "auto", 0.1, 0),
        standardize=draw.pick(True, True, True, False),
        solver=solver,
        max_iter=100 if solver in ("lbfgs", "gd") else 40,
        random_state=draw.seed,
    )
    if case.source == "partial_fit":
        _streamed(case, model, given, **({} if is_regressor else {"classes": np.unique(y)}))
    else:
        _fitted(case, model, given)
    z = case.answer(model.predict if is_regressor else model.decision_function).reshape(len(y), -1)
    if is_regressor and np.ptp(y[case.weights > 0], axis=0).min() <= 1e-5 * np.abs(y).max():
        return  # No variance to measure by.
    if is_regressor and model.standardize:
        spread = np.sqrt(np.diag(np.atleast_2d(np.cov(y.T, aweights=case.weights, ddof=0))))
        z, y = z / spread, y / spread
    loss, constant = _loss(case, z, y), _constant_loss(case, y)
    facts = f"loss {loss:.4g}, constant {constant:.4g}, reported {model.loss_curve_[-1]:.4g}"
    if case.source != "partial_fit":
        _assert_reports_its_cost(case, model, loss, constant, facts)
    if _varies(case) and (model.converged_ or _effective_rows(case) >= _ENOUGH_ROWS):
        assert loss < (1.001 if model.converged_ else 1.25) * constant, facts
    # A penalty in raw units may rightly forbid the signal.
    if (model.standardize or not model.l2) and _is_plain_signal(case, y):
        assert loss < 0.9 * constant, f"missed a linear signal: {facts}"


def _varies(case):
    return np.ptp(case.X[case.weights > 0], axis=0).any()


def _effective_rows(case):
    return case.weights.sum() ** 2 / (case.weights**2).sum()


def _is_plain_signal(case, y):
    return _effective_rows(case) >= _ENOUGH_ROWS and _linear_share(case, y) > 0.5


def _assert_reports_its_cost(case, model, loss, constant, facts):
    if model.standardize and model.l2:  # The penalty is on scaled weights, which are not shown.
        assert loss <= model.loss_curve_[-1] + 1e-3 * constant, facts
        return
    squares = sum((host(weights).astype(float) ** 2).sum() for weights in model.coefs_)
    cost = loss + model.l2_ * squares / 2 / max(case.weights.sum(), np.count_nonzero(case.weights))
    assert abs(model.loss_curve_[-1] - cost) <= 1e-3 * (cost + constant), f"cost {cost}, {facts}"


def classifier(draw):
    _judge_network(draw, xpml.MLPClassifier)


def regressor(draw):
    _judge_network(draw, xpml.MLPRegressor)


def logistic_stream(draw):
    """A stream gains much of what `fit` does, and a few rows after `fit` lose little of it."""
    case = _case(draw, ["dense", "dense", "sparse"])
    y = case.labels(draw.pick(2, 2, 3))
    settings = {"l2": draw.pick(1, 1, 0.01), "solver": draw.pick("auto", "auto", "sgd")}

    def loss(model):
        # One code on the wrong side costs millions, which says nothing about the other rows.
        return _loss(case, case.answer(model.decision_function), y, most=5)

    def cost(model):
        squares = (host(model.coef_).astype(float) ** 2).sum()
        return loss(model) + model.l2 * squares / 2 / case.weights.sum()

    with warnings.catch_warnings(action="ignore", category=xpml.ConvergenceWarning):
        model = case.fit(xpml.LogisticRegression(settings["l2"], random_state=0), y)
    best, constant = cost(model), _constant_loss(case, y)
    if draw.rng.random() < 0.5:
        rows = np.flatnonzero(case.weights)[-5:]
        weight = None if case.weight is None else case.weight[rows]
        model.set_params(**settings).partial_fit(case.stored(case.X[rows]), y[rows], None, weight)
        draw.routes[f"LogisticRegression: {model.solver}, partial_fit after fit"] += 1
        allowed = (0.02 + 5 / _effective_rows(case)) * constant
        allowed = allowed if _effective_rows(case) >= _ENOUGH_ROWS else constant
        assert cost(model) < best + allowed, f"from {best} to {cost(model)}, constant {constant}"
        return
    model = xpml.LogisticRegression(**settings, random_state=0)
    found = loss(_streamed(case, model, y, classes=np.unique(y)))
    facts = f"loss {found:.4g}, best {best:.4g}, constant {constant:.4g}"
    # A short stream cannot shrink a slope by the millions that a code asks for, so it may have few.
    is_far = np.abs(case.X - np.median(case.X, axis=0)) > 1e3 * iqr(case.X, axis=0)
    is_coded = is_far[:, iqr(case.X, axis=0) > 0].any(axis=1)
    if _effective_rows(case) >= _ENOUGH_ROWS and np.average(is_coded, weights=case.weights) < 0.1:
        assert found < 1.1 * constant + 0.1, facts
    if _is_plain_signal(case, y) and best < 0.6 * constant:
        assert found < 0.9 * constant, facts
