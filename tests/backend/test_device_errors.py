"""A failing device is not mistaken for a bad matrix."""

import numpy as np
import pytest

import xpml
from tests import datasets
from xpml.backend import namespace_of


def test_a_device_error_reaches_the_user(xp64, monkeypatch):
    calls = []

    def fail(*_, **__):
        calls.append(1)
        assert len(calls) < 100, "the error is swallowed in a loop"
        raise RuntimeError("CUSOLVER_STATUS_EXECUTION_FAILED")

    space = namespace_of(A := xp64(np.eye(2)))
    assert space.cholesky(-A) is None
    monkeypatch.setattr(space.linalg, "cholesky", fail)
    monkeypatch.setattr(space.linalg, "solve", fail)
    X, y = map(xp64, datasets.classification(200, 3))
    for call in (
        lambda: space.cholesky(A),
        lambda: space.solution(A, A),
        lambda: xpml.LogisticRegression().fit(X, y),
    ):
        with pytest.raises(RuntimeError, match="CUSOLVER"):
            call()
