"""Judges of L1 and standardised penalties, and of the search for them."""

import numpy as np
import scipy.optimize
from scipy.special import expit, softmax

import xpml
from tests.backends import host
from tests.reference import targets_of, theta_of
from tests.rig.cases import SOURCES
from tests.rig.oracles import Problem

_SOURCES = [source for source in SOURCES if source != "partial_fit"]


def _posed(draw, least_rows, most_values):
    """A case, an unfitted model, its y, and the unpenalised problem."""
    classes = draw.pick(0, 0, 0, 2, 2, 3)
    case = draw.case(_SOURCES, least_rows, most_values, most_columns=100 if classes > 2 else 400)
    intercept = draw.rng.random() < 0.85
    if not classes:
        Y = case.targets(draw.pick(1, 1, 2))
        model = xpml.LinearRegression(fit_intercept=intercept)
        return case, model, Y.astype(case.xp.width), Problem(case, Y, 0, intercept)
    y = case.labels(classes := min(classes, np.count_nonzero(case.weights)))
    model = xpml.LogisticRegression(
        fit_intercept=intercept, multiclass=draw.pick("softmax", "one_vs_all")
    )
    loss = "softmax" if classes > 2 and model.multiclass == "softmax" else "logistic"
    return case, model, y, Problem(case, targets_of(y), 0, intercept, loss)


def _scale(case, standardize):
    """Each column's factor in the penalty, with the manual's rule for a constant one."""
    if not standardize:
        return np.ones(case.X.shape[1])
    about = Problem(case, case.X[:, :1])
    deviation, size = about.norms / np.sqrt(about.w.sum()), np.abs(about.mean).astype(float)
    varies = deviation > np.finfo(case.xp.width).eps / 4 * size
    return np.where(varies, deviation, np.where(size > 0, size, 1))


def _residuals(problem, z):
    link = {"squared": lambda z: z, "logistic": expit, "softmax": lambda z: softmax(z, axis=1)}
    return problem.w[:, None] * (link[problem.loss](z) - problem.Y)


def _cost(problem, theta, l1, l2, scale):
    scaled = scale[:, None] * theta[1:].astype(float)
    penalty = l1 * np.abs(scaled).sum() + l2 / 2 * np.sum(scaled**2)
    return problem.costs(theta).sum() + penalty / problem.w.sum()


def _improved(problem, theta, l1, l2, scale):
    """SciPy's bounded L-BFGS from θ, with each slope the difference of two positive numbers."""
    A = np.column_stack([np.full(len(problem.X), float(problem.intercept)), problem.X])
    scale, weight = np.r_[0, scale][:, None], problem.w.sum()
    norms = np.sqrt((problem.w @ A**2)[:, None] + l2 * scale**2) / np.sqrt(weight)
    unit = np.sqrt(problem.costs(problem.constant()).sum()) + 1e-150
    step = unit / np.where(norms > 0, norms, 1)

    def fun(parts):
        up, down = parts.reshape(2, *theta.shape) * step
        z = A @ (own := up - down)
        penalty = l1 * np.sum(scale * (up + down)) + l2 / 2 * np.sum((scale * own) ** 2)
        gradient = A.T @ _residuals(problem, z) + l2 * scale**2 * own
        both = np.stack([l1 * scale + gradient, l1 * scale - gradient]) * step / weight
        cost = problem.mean_losses(z).sum() + penalty / weight
        return cost / unit**2, both.ravel() / unit**2

    start = np.maximum(np.stack([theta, -theta]).astype(float) / step, 0).ravel()
    options = {"maxiter": 60, "ftol": 1e-14, "gtol": 0}
    bounds = scipy.optimize.Bounds(0, np.inf)
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(fun, start, jac=True, bounds=bounds, options=options)
    return np.subtract(*found.x.reshape(2, *theta.shape) * step)


def _assert_optimal(case, model, problem, scale):
    assert model.converged_
    theta, penalty = problem.centred(theta_of(model)), (model.l1_, model.l2_, scale)
    rivals = problem.constant(), _improved(problem, theta, *penalty)
    cost, constant, rival = (_cost(problem, x, *penalty) for x in (theta, *rivals))
    is_loose = model.method_.endswith(("conjugate gradients", "diagonal Hessian", "wise L-BFGS"))
    share = 1e-4 if is_loose else case.xp.by_width(1e-6, 1e-5)
    floor = case.xp.by_width(1e-10, 1e-7) * constant
    floor += (100 * np.finfo(case.xp.width).eps * np.abs(problem.Y).max()) ** 2
    assert cost <= min(constant, rival) * (1 + share) + floor, f"{cost=}, {rival=}, {constant=}"


def _strongest(problem, scale):
    """The least l1 that leaves no slope."""
    residuals = _residuals(problem, problem.constant()[:1] + 0 * problem.Y)
    return float(np.max(np.abs(problem.X.T @ residuals) / scale[:, None])) or 1.0


def one_fit(draw):
    case, model, y, problem = _posed(draw, 9, 100_000)
    scale = _scale(case, standardize := draw.pick(True, False))
    l1 = _strongest(problem, scale) * draw.pick(1.5, 0.5, 0.1, 1e-2, 1e-3, 0)
    l2 = draw.pick(0, 0, 1, 100) if l1 else draw.pick(0.1, 1, 100)
    with draw.perhaps_as_if("large", "too broad to square"):
        case.fit(model.set_params(l1=l1, l2=l2, standardize=standardize), y)
    _assert_optimal(case, model, problem, scale)


def search(draw):
    case, model, y, problem = _posed(draw, 30, 10_000)
    if np.count_nonzero(case.weights) < 15:
        return
    scale = _scale(case, standardize := draw.pick(True, True, False))
    listed = [_strongest(problem, scale) * share for share in (0.5, 0.1, 0.02)]
    l1, l2 = draw.pick((0, "auto"), (0, [0.1, 10]), ("auto", 0), (listed, 0), (listed, [1, 30]))
    with draw.perhaps_as_if("large", "too broad to search at once"):
        case.fit(model.set_params(l1=l1, l2=l2, standardize=standardize, cv=3), y)
    _assert_optimal(case, model, problem, scale)
    path = {name: host(model.path_[name]) for name in ("l1", "l2", "loss")}
    (chosen,) = np.flatnonzero((path["l1"] == model.l1_) & (path["l2"] == model.l2_))
    assert 0 <= path["loss"][chosen] == path["loss"].min() < np.inf
