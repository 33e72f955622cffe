"""CuPy arrays on a cluster of processes that talk over TCP."""

import dask.array as da
import numpy as np
import pytest

from tests.backends import Backend, assert_near
from tests.estimators import SUBJECTS
from tests.sources.conftest import uneven
from xpml.data import chunks

pytestmark = pytest.mark.gpu
gpu = Backend("cupy", "float64")


@pytest.mark.parametrize("name", ["linear", "logistic"])
@pytest.mark.parametrize("chunk", [gpu.unchanged, np.asarray], ids=["cupy", "numpy"])
def test_summaries_and_chunks_travel(cluster, name, chunk):
    assert cluster.scheduler.address.startswith("tcp://127.0.0.1:")
    subject = SUBJECTS[name]
    X, y = subject.data(400)
    lazy = uneven(X).map_blocks(chunk)
    model = subject(backend="cupy").fit(lazy, y)
    answer = cluster.compute(subject.answer(model, lazy)).result(timeout=120)
    assert type(answer) is type(chunk(X))
    assert_near(answer, subject.outcome(X, y), 1e-7)


def test_chunks_are_kept_by_the_memory_of_the_device(cluster):
    import cupy

    def is_kept(nbytes):
        X = da.zeros((nbytes // 8, 1), chunks=(1 << 27, 1)).map_blocks(gpu.unchanged)
        return chunks.kept_on_workers(X) is not X

    total = 2 * cupy.cuda.Device().mem_info[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(da.Array, "persist", lambda X: X)
        assert is_kept(total // 2 - 1024)
        assert not is_kept(total // 2 + 1024)
