"""Slow, obvious solutions to test against. They share no code with xpml."""

from fractions import Fraction

import numpy as np
from scipy.special import expit, logsumexp, softmax

from tests.backends import host


def theta_of(model):
    """A linear model's parameters with a column for each output, intercept first."""
    slopes = np.atleast_2d(host(model.coef_)).T
    return np.vstack([np.atleast_1d(host(model.intercept_)), slopes]).astype(np.float64)


def ridge(X, y, l2=0.0, weight=None, intercept=True):
    """θ by the pseudo-inverse of the centred, weighted and stacked problem."""
    y = y.reshape(len(X), -1)
    weight = np.ones(len(X)) if weight is None else weight
    x_mean, y_mean = (intercept * np.average(part, axis=0, weights=weight) for part in (X, y))
    root = np.sqrt(weight)[:, None]
    A = np.vstack([root * (X - x_mean), np.sqrt(l2) * np.eye(X.shape[1])[: X.shape[1] * (l2 > 0)]])
    slopes = np.linalg.pinv(A, rtol=1e-11)[:, : len(X)] @ (root * (y - y_mean))
    return np.vstack([y_mean - x_mean @ slopes, slopes])


def exact_ridge(X, y, l2):
    """θ for one target in rational arithmetic, for data too awkward for any float method."""
    exact = np.vectorize(Fraction, otypes=[object])
    A = exact(np.column_stack([np.ones(len(X)), X]))
    system = np.column_stack([A.T @ A, A.T @ exact(y)])
    for j in range(1, len(system)):
        system[j, j] += Fraction(l2)
    for j in range(len(system)):
        system[j] /= system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] -= system[i, j] * system[j]
    return system[:, -1:].astype(float)


def targets_of(y):
    """One 0/1 column for two classes, and one-hot columns for more."""
    one_hot = (y[:, None] == np.unique(y)).astype(float)
    return one_hot[:, 1:] if one_hot.shape[1] == 2 else one_hot


def logistic_cost(theta, X, Y, l2, weight=None, is_softmax=False):
    weight = np.ones(len(X)) if weight is None else weight
    z = theta[0] + X @ theta[1:]
    if is_softmax:
        losses = logsumexp(z - (z * Y).sum(axis=1, keepdims=True), axis=1)
    else:
        losses = np.logaddexp(0, np.where(Y == 1, -z, z)).sum(axis=1)
    return (weight @ losses + l2 / 2 * np.sum(theta[1:] ** 2)) / weight.sum()


def newton(X, Y, l2, weight=None, is_softmax=False, intercept=True, steps=30):
    """The logistic optimum by damped Newton steps with the whole Hessian."""
    weight = np.ones(len(X)) if weight is None else weight
    centre = intercept * np.median(X, axis=0)
    X = X - centre
    A, k = np.column_stack([np.full(len(X), float(intercept)), X]), Y.shape[1]
    penalty = l2 * np.repeat(np.arange(A.shape[1]) > 0, k)
    theta = np.zeros((A.shape[1], k))
    for _ in range(steps):
        z = A @ theta
        p = softmax(z, axis=1) if is_softmax else expit(z)
        rest = p @ (1 - np.eye(k)) if is_softmax else expit(-z)
        gradient = (A.T @ (weight[:, None] * np.where(Y == 1, -rest, p))).ravel()
        hessian = np.zeros((A.shape[1], k, A.shape[1], k))
        for a, b in np.ndindex(k, k):
            c = p[:, a] * rest[:, a] if a == b else -p[:, a] * p[:, b] * is_softmax
            hessian[:, a, :, b] = A.T @ (A * (weight * c)[:, None])
        hessian = hessian.reshape(len(penalty), -1) + np.diag(penalty)
        scale = np.sqrt(np.diag(hessian)) + 1e-150
        scaled_gradient = (gradient + penalty * theta.ravel()) / scale
        step = np.linalg.lstsq(hessian / scale / scale[:, None], scaled_gradient, 1e-13)[0] / scale
        step = step.reshape(theta.shape)
        cost = logistic_cost(theta, X, Y, l2, weight, is_softmax)
        while logistic_cost(theta - step, X, Y, l2, weight, is_softmax) > cost * (1 + 1e-14):
            step /= 2
        theta = theta - step
    theta[0] -= centre @ theta[1:]
    return theta - is_softmax * theta.mean(axis=1, keepdims=True)
