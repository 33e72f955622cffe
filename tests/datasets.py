"""Seeded data for tests, and the outside data sets with published answers."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.special import expit, softmax

DATA = Path(os.environ.get("XPML_DATA", Path(__file__).parents[2] / "shared" / "data"))


def outside(name):
    if not (DATA / name).exists():
        pytest.skip(f"the reference data is absent: set XPML_DATA to a folder with {name}")
    return DATA / name


@cache
def expected():
    return json.loads(outside("expected.json").read_text(encoding="utf-8"))


def answer(exercise, name):
    """The float64 recomputation of one of the course's results."""
    return np.asarray(expected()["course"][exercise]["values"][name]["computed"])


def course_table(name):
    table = np.loadtxt(outside(f"course/{name}.txt"), delimiter=",")
    return table[:, :-1], table[:, -1]


def course_matrices(name):
    return loadmat(outside(f"course/{name}.mat"))


def course_digits():
    digits = course_matrices("ex3data1")
    return digits["X"], digits["y"].ravel()


def degree_six(X):
    """The course's polynomial features of two columns, without the constant."""
    powers = [(i - j, j) for i in range(1, 7) for j in range(i + 1)]
    return np.prod(X[:, None, :] ** np.array(powers), axis=2)


def nist(name):
    """X, y, whether there is an intercept, and the certified results."""
    facts = expected()["nist"][name]
    table = np.loadtxt(outside(facts["file"]), skiprows=60)
    if isinstance(facts["design"], str):
        return table[:, 1:], table[:, 0], True, facts
    powers = facts["design"]["powers_of_x"]
    X = np.stack([table[:, 1] ** power for power in powers if power], axis=1)
    return X, table[:, 0], 0 in powers, facts


def correlated(m, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(m, n)) + rng.normal(size=(m, 2)) @ rng.normal(size=(2, n)) / 2


def regression(m=200, n=5, targets=None, seed=0):
    rng, X = np.random.default_rng(seed + 1), correlated(m, n, seed)
    shape = () if targets is None else (targets,)
    return X, X @ rng.normal(size=(n, *shape)) + 3 + rng.normal(size=(m, *shape))


def labels_for(X, classes=2, seed=0):
    """Noisy labels from a linear model, with every class present."""
    rng = np.random.default_rng(seed + 1)
    z = X @ rng.normal(size=(X.shape[1], classes))
    z *= 1.5 / z.std()
    if classes == 2:
        y = (rng.random(len(X)) < expit(z[:, 0])).astype(int)
    else:
        y = (rng.random((len(X), 1)) > softmax(z, axis=1).cumsum(axis=1)[:, :-1]).sum(axis=1)
    y[:classes] = np.arange(classes)
    return y


def classification(m=300, n=4, classes=2, seed=0):
    X = correlated(m, n, seed)
    return X, labels_for(X, classes, seed)


def ratings(users=40, items=25, density=0.4, rank=2, noise=0.3, seed=0):
    """Shuffled (user, item) pairs, and ratings near 3 with biases and a low-rank part."""
    rng = np.random.default_rng(seed)
    Y = rng.normal(size=(users, rank)) @ rng.normal(size=(rank, items)) / rank**0.5
    Y += 3 + rng.normal(0, 0.4, (users, 1)) + rng.normal(0, 0.4, items)
    pairs = rng.permutation(np.argwhere(rng.random(Y.shape) < density))
    return pairs, Y[*pairs.T] + rng.normal(0, noise, len(pairs))
