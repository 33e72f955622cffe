"""The ways of storing X, and a cluster of two processes."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client

from tests.backends import Backend, host
from xpml.backend import namespace_of
from xpml.data.chunks import is_chunked


def collected(array):
    return host(array.compute() if is_chunked(array) else array)


def uneven(values, is_known=True):
    """In chunks of different sizes, some of them empty, and cut by columns too."""
    m = len(values)
    sizes = (0, m // 2, 1, 0, m - m // 2 - 1)
    if is_known:
        return da.from_array(values, (sizes, *(max(n // 2, 1) for n in values.shape[1:])))
    known = da.from_array(values, (sizes, *values.shape[1:]))
    return known.map_blocks(np.copy, chunks=((np.nan,) * 5, *known.chunks[1:]), meta=values[:0])


@pytest.fixture
def memmap(tmp_path):
    """From an array to a read-only file that holds it."""
    names = (tmp_path / f"{i}.npy" for i in itertools.count())

    def store(values):
        np.save(path := next(names), values)
        return np.load(path, mmap_mode="r")

    return store


@pytest.fixture(
    params=[
        "memmap",
        "sparse",
        "dask",
        "dask-unknown",
        "streamed",
        *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy-sparse", "cupy-dask")),
    ]
)
def source(request, memmap, monkeypatch):
    """`source(X)` stores X in one of the ways, and `source.column(y)` what goes with each row."""

    def cupy_sparse(X):
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(scipy.sparse.csr_matrix(X))

    def cupy_dask(values):
        return uneven(values).map_blocks(Backend("cupy", "float64").unchanged)

    if request.param == "streamed":  # A device without room, as a GPU is for very large data.
        device = namespace_of(Backend("strict", "float64")([0.0]))
        monkeypatch.setattr(device, "has_room_for", lambda nbytes: False)
        monkeypatch.setattr("xpml.base.estimator.fitting_namespace", lambda *_: device)
    features, column = {
        "memmap": (memmap, memmap),
        "sparse": (scipy.sparse.csr_array, np.asarray),
        "dask": (uneven, lambda y: da.from_array(y, 50)),
        "dask-unknown": (lambda X: uneven(X, False), lambda y: uneven(y, False)),
        "streamed": (np.asarray, np.asarray),
        "cupy-sparse": (cupy_sparse, np.asarray),
        "cupy-dask": (cupy_dask, np.asarray),
    }[request.param]

    def store(X):
        return features(X)

    store.column, store.name = column, request.param
    with dask.config.set(scheduler="synchronous"):
        yield store


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client
