import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import xpml
from tests.backends import Backend
from xpml.backend import HOST, fitting_namespace, namespace_of, selection

STRICT = (
    namespace_of(Backend("strict", "float64")(np.eye(2))),
    1,
)  # Where some data lives, and its size.
GPU = object()


@pytest.fixture(autouse=True)
def _no_process_choice():
    yield
    xpml.set_backend(None)


@pytest.fixture
def pretend_gpu(monkeypatch):
    monkeypatch.setattr(selection, "gpu_problem", lambda: None)
    monkeypatch.setattr(selection, "named_namespace", lambda name: HOST if name == "numpy" else GPU)


@pytest.fixture
def cupy_module(monkeypatch):
    """Install a stand-in for CuPy."""
    selection._lasting_gpu_problem.cache_clear()
    yield lambda module: monkeypatch.setitem(sys.modules, "cupy", module)
    selection._lasting_gpu_problem.cache_clear()


def test_a_fit_runs_where_the_data_lives(xp):
    model = xpml.LinearRegression().fit(xp([[0.0], [1.0]]), [1, 3])
    assert xp.holds(model.coef_)


def test_each_level_overrides_the_next(pretend_gpu, monkeypatch):
    monkeypatch.setenv("XPML_BACKEND", "cupy")
    assert fitting_namespace(None, *STRICT) is GPU
    xpml.set_backend("numpy")
    assert fitting_namespace(None, *STRICT) is HOST
    with xpml.use_backend("cupy"):
        assert fitting_namespace(None, *STRICT) is GPU
        assert fitting_namespace("numpy", *STRICT) is HOST
        with pytest.raises(KeyError), xpml.use_backend("numpy"):
            raise KeyError
        assert fitting_namespace(None, *STRICT) is GPU
    assert fitting_namespace(None, *STRICT) is HOST


def test_a_with_block_binds_only_its_own_thread(pretend_gpu):
    inside = threading.Barrier(2, timeout=10)

    def chosen(name):
        with xpml.use_backend(name):
            inside.wait()
            found = fitting_namespace(None, *STRICT)
            inside.wait()
        return found

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(chosen, ["cupy", "numpy"])) == [GPU, HOST]
        xpml.set_backend("cupy")
        assert pool.submit(fitting_namespace, None, *STRICT).result() is GPU


def test_auto_takes_the_gpu_only_for_large_jobs(pretend_gpu, monkeypatch):
    assert fitting_namespace("auto", HOST, 10**4) is HOST
    assert fitting_namespace("auto", HOST, 10**8) is GPU
    monkeypatch.setattr(selection, "gpu_problem", lambda: "none")
    assert fitting_namespace("auto", HOST, 10**8) is HOST


def failing_cupy(message):
    def ones(shape):
        raise RuntimeError(message)

    return SimpleNamespace(ones=ones)


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (None, "CuPy is not installed: run pip install .*cuda12.* or .*cuda13"),
        (failing_cupy("cudaErrorInsufficientDriver"), "driver is missing"),
        (failing_cupy("cudaErrorNoDevice"), "no CUDA device"),
        (failing_cupy("libcublas.so not found"), "libcublas"),
    ],
)
def test_a_missing_gpu_is_an_error_that_says_what_is_missing(cupy_module, module, reason, capsys):
    cupy_module(module)
    assert xpml.available_backends() == ["numpy"]
    for ask in (
        lambda: xpml.set_backend("cupy"),
        xpml.use_backend("cupy").__enter__,
        lambda: xpml.LinearRegression(backend="cupy").fit([[0], [1]], [0, 1]),
        lambda: xpml.LinearRegression().to("cupy"),
    ):
        with pytest.raises(xpml.BackendUnavailableError, match=reason):
            ask()
    xpml.show_config()
    assert "none, because" in capsys.readouterr().out


def test_unknown_names_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="backend must be 'numpy', 'cupy' or 'auto'"):
        xpml.set_backend("cuda")
    monkeypatch.setenv("XPML_BACKEND", "gpu")
    with pytest.raises(ValueError, match="XPML_BACKEND must be"):
        xpml.LinearRegression().fit([[0], [1]], [0, 1])
