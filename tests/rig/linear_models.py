"""Judges of linear and logistic regression, by every solver."""

import warnings
from dataclasses import replace

import numpy as np

import xpml
from tests.reference import targets_of, theta_of
from tests.rig import tables
from tests.rig.cases import SOURCES
from tests.rig.oracles import Problem
from tests.routes import as_if

_OTHER_SIZES = "large", "too broad to square", "many wide rows", "dear Hessians"


def _settings(draw, penalties):
    solver = draw.pick(*["auto"] * 6, "lbfgs", "lbfgs", "gd", "sgd", "adam")
    settings = {"l2": draw.pick(*penalties), "fit_intercept": draw.rng.random() < 0.85}
    is_stochastic = solver in ("sgd", "adam")
    sources = [source for source in SOURCES if not (is_stochastic and source == "dask")]
    return (
        settings | {"solver": solver, "random_state": 0},
        sources,
        20_000 if is_stochastic else np.inf,
    )


def _assert_unbeaten(case, model, problem, rivals):
    """The cost is that of the best rival, to within the solver's `tol` and the float's rounding."""
    assert model.fit_intercept or not theta_of(model)[0].any()
    theta = problem.centred(theta_of(model))
    costs, constant = problem.costs(theta), problem.costs(problem.constant())
    least = np.min([costs, *map(problem.costs, rivals)], axis=0)
    share, floor = case.xp.by_width(1e-6, 1e-5), case.xp.by_width(1e-10, 1e-7)
    if getattr(model, "method_", "").endswith(("conjugate gradients", "diagonal Hessian")):
        share = 1e-4  # The 10,000 `tol` that the manual says these prove.
    if model.solver in ("sgd", "adam"):  # Their default `tol` is 1e-3, of all the costs together.
        costs, least, constant, share, floor = costs.sum(), least.sum(), constant.sum(), 1e-2, 1e-7
    if case.xp.width == np.float32 and not model.l2 and problem.has_only_rounding_in_a_direction():
        # A fit may leave that out, and is then the optimum for values one rounding away.
        blur = np.linalg.norm(problem.rounding[:, None] * theta[1:].astype(float), axis=0)
        least = (np.sqrt(least) + np.max(blur) / np.sqrt(problem.w.sum())) ** 2
    # A constant target leaves no variance to measure by.
    floor = floor * constant + (100 * np.finfo(case.xp.width).eps * np.abs(problem.Y).max()) ** 2
    assert np.all(costs <= least * (1 + share) + floor), (
        f"costs {costs}, rival {least}, constant {constant}"
    )
    assert np.all(costs <= constant * (1 + share) + floor), "worse than a constant"
    return theta


def _assert_predicts_by_its_coefficients(case, method, problem, theta, scale):
    found = case.answer(method).reshape(len(case.X), -1)[case.weights > 0]
    z = (theta[0] + problem.exact @ theta[1:]).astype(float)
    errors = np.abs(found - z) - 4 * np.finfo(case.xp.width).eps * np.abs(z)
    assert np.median(errors / scale) < 1e-3, f"predictions are off by {np.median(errors / scale)}"


def _assert_shortest(case, problem, theta, rivals):
    """No rival with the same cost and logits is shorter."""
    cost, constant = problem.costs(theta), problem.costs(problem.constant())
    for rival in rivals:
        is_same = np.abs(problem.costs(rival) - cost) < 1e-13 * constant
        ours, its = (np.linalg.norm(part[1:].astype(float), axis=0) for part in (theta, rival))
        is_longer = ours > its * (1 + case.xp.by_width(1e-5, 1e-2))
        assert not np.any(is_same & is_longer), f"norms {ours}, rival {its}"


def linear(draw):
    settings, sources, most_values = _settings(draw, [0, 0, 0, 1e-3, 1, 100])
    sources = [s for s in sources if s != "partial_fit" or settings["solver"] == "auto"]
    case = draw.case(sources, most_values=most_values)
    with draw.perhaps_as_if(*_OTHER_SIZES):
        _judge_linear(case, settings)


def many_categories(draw):
    """Sparse rows with too many columns for any n × n matrix."""
    case = draw.holding(*tables.categories(draw.rng, draw.most_values), ["sparse"])
    with as_if("too broad to square", "beyond rescue"):
        if draw.rng.random() < 0.5:
            _judge_linear(case, {"l2": draw.pick(0, 0.1, 1, 100)})
        else:
            _judge_logistic(case, {"l2": draw.pick(0.1, 1, 100)}, draw.pick(2, 2, 3))


def _judge_linear(case, settings):
    draw = case.draw
    Y = case.targets(draw.pick(1, 1, 3))
    model = case.fit(xpml.LinearRegression(**settings), Y.astype(case.xp.width))
    assert model.converged_
    problem = Problem(case, Y, model.l2, model.fit_intercept)
    rivals = list(problem.rivals())
    theta = _assert_unbeaten(case, model, problem, rivals)
    if (spread := np.sqrt(2 * problem.costs(problem.constant()))).min() > 1e-6 * np.abs(Y).max():
        _assert_predicts_by_its_coefficients(case, model.predict, problem, theta, spread)
    # What is shortest hangs on the last digits of columns that their float barely resolves.
    is_resolved = np.all(problem.rounding <= 1e-6 * problem.norms)
    if model.rank_ is not None and not model.l2 and is_resolved:
        _assert_shortest(case, problem, theta, rivals)
    # Without a penalty, a direction as weak as float32's rounding may be kept or left out.
    is_defined = model.l2 or case.xp.width == np.float64
    if draw.rng.random() < 0.2 and model.solver == "auto" and is_defined:
        _assert_same_in_other_units_and_order(case, model, Y, problem)


def _assert_same_in_other_units_and_order(case, model, Y, problem):
    # Powers of two change no digit. With a penalty, all the columns change alike, and λ with them.
    rng, n = case.draw.rng, case.X.shape[1]
    units = 2.0 ** rng.integers(-10, 11, 1 if model.l2 else n) * np.ones(n)
    order = np.r_[0, 1 + rng.permutation(len(Y) - 1)]
    weight = None if case.weight is None else case.weight[order]
    twin = replace(case, X=case.X[order] * units, weight=weight)
    other = xpml.LinearRegression(**model.get_params() | {"l2": model.l2 * units[0] ** 2})
    theta = theta_of(twin.fit(other, Y[order].astype(case.xp.width))) * np.r_[1, units][:, None]
    _assert_unbeaten(case, model, problem, [problem.centred(theta)])


def logistic(draw):
    settings, sources, most_values = _settings(draw, [0, 1e-3, 1, 1, 1, 100])
    classes = draw.pick(2, 2, 2, 3, 5)
    sources = [source for source in sources if source != "partial_fit"]
    if not settings["l2"]:
        most_values = min(most_values, 30_000)  # The linear programme is slow on more.
    case = draw.case(sources, 3 * classes, most_values, most_columns=1500 if classes == 2 else 200)
    with draw.perhaps_as_if(*_OTHER_SIZES, "worth a low rank"):
        _judge_logistic(case, settings, classes)


def _judge_logistic(case, settings, classes):
    draw, classes = case.draw, min(classes, np.count_nonzero(case.weights))
    y = case.labels(classes)
    model = xpml.LogisticRegression(multiclass=draw.pick("softmax", "one_vs_all"), **settings)
    with warnings.catch_warnings(record=True) as endless:
        warnings.filterwarnings("always", "No optimum exists")
        case.fit(model, y)
    loss = "softmax" if classes > 2 and model.multiclass == "softmax" else "logistic"
    problem = Problem(case, targets_of(y), model.l2, model.fit_intercept, loss)
    theta = problem.centred(theta_of(model))
    assert model.converged_ != bool(endless)
    if endless:
        assert not model.l2
        assert problem.is_separable(), "an optimum exists"
        assert problem.costs(theta).sum() <= problem.costs(problem.constant()).sum() * (1 + 1e-6)
        return
    _assert_unbeaten(case, model, problem, list(problem.rivals(theta)))
    _assert_predicts_by_its_coefficients(case, model.decision_function, problem, theta, 1.0)
