"""Functions of each chunk of a Dask array. Any other array is one chunk, worked on at once.

Arrays that are passed together must be cut at the same rows, and only by rows. Dask is imported
only once one of its arrays has been seen.
"""

import math
import pickle
import sys
import uuid
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from xpml import speed
from xpml.backend import HOST, Array, move, namespace_of
from xpml.data import cluster
from xpml.data.blocks import merged


def is_chunked(x: object) -> bool:
    """Whether `x` is a Dask array."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(x, module.Array)


def example(X: Array) -> Array:
    """An array of the type that X's chunks have, or X itself."""
    return X._meta if is_chunked(X) else X


def zero_row(X: Array | None) -> Array:
    """A chunk like X's, with one row of zeros."""
    if X is None:
        return None
    with namespace_of(example(X)).active():
        return np.zeros_like(example(X), shape=(1, *X.shape[1:]))


def by_rows(X: Array) -> Array:
    """X with each chunk holding whole rows."""
    is_split = max(X.numblocks[1:], default=1) > 1
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1)) if is_split else X


def measured(X: Array) -> Array:
    """X with the size of every chunk known, which may take a pass."""
    if not math.isnan(X.size):
        return X
    cluster.allow_cupy(X)
    return X.copy().compute_chunk_sizes()


def cut_like(values: Array, X: Array) -> Array:
    """An entry for each of X's rows, in chunks that match X's."""
    import dask.array

    cuts = (X.chunks[0], *values.shape[1:])
    if is_chunked(values):
        return values.rechunk(cuts)
    return dask.array.from_array(move(values, HOST), cuts, name=False)


def kept_on_workers(X: Array) -> Array:
    """X held by a cluster between passes, if there is one and X takes under half its memory."""
    if (client := cluster.client_of(X)) is None:
        return X  # Any other scheduler would keep it in this process, which is collecting it.
    if X.nbytes > cluster.memory(client, namespace_of(example(X))) / 2:
        return X
    # A chunk that came through a socket is unaligned, and every pass would have to copy it.
    return mapped(_aligned, X, like=zero_row(X)).persist()


def _aligned(_: int, chunk: Array) -> Array:
    return chunk.copy() if isinstance(chunk, np.ndarray) and not chunk.flags.aligned else chunk


def is_on_workers(X: Array) -> bool:
    """Whether a cluster holds X's chunks, instead of computing them for each pass."""
    module = sys.modules.get("distributed")
    return module is not None and len(module.futures_of(X)) == X.npartitions == len(X.dask)


def each(function: Callable[..., Any], *arrays: Array) -> list[Any]:
    """`function(first_row, *chunks)` for each chunk that has rows. Keep the results small."""
    if not is_chunked(arrays[0]):
        return [function(0, *arrays)]
    return summed(lambda *arguments: [function(*arguments)], *arrays)


def summed(
    function: Callable[..., Any], *arrays: Array, extras: dict[int, Any] | None = None
) -> Any:
    """The results of `function(first_row, *chunks)`, merged in a tree on the workers.

    With `extras`, only the chunks with those numbers are visited, and each gets its extra too.
    Of several errors, that of the first rows is raised.
    """
    from dask.delayed import Delayed

    name, layer = _layer(_summary, function, arrays)
    wanted = [i for i, size in enumerate(arrays[0].chunks[0]) if size] if extras is None else extras
    keys = [(name, i) for i in wanted]
    if extras is not None:
        layer.update({(name, i): (*layer[name, i], extra) for i, extra in extras.items()})
    while len(keys) > 1:
        groups = [
            keys[i : i + speed.MERGED_AT_ONCE] for i in range(0, len(keys), speed.MERGED_AT_ONCE)
        ]
        keys = [(f"{name}-merge", len(layer) + i) for i in range(len(groups))]
        layer.update({key: (_merge, *group) for key, group in zip(keys, groups, strict=True)})
    result = Delayed(keys[0], _graph(name, layer, arrays), layer=name).compute()
    if isinstance(result, Exception):
        raise result
    return result


def mapped(function: Callable[..., Array], *arrays: Array, like: Array | None = None) -> Array:
    """`function(first_row, *chunks)`, which has an entry for each row, as one lazy array.

    The function is frozen now, and tried on a row of zeros unless `like` shows its result.
    """
    if not is_chunked(arrays[0]):
        return function(0, *arrays)
    import dask.array

    found = function(0, *map(zero_row, arrays)) if like is None else like
    others = found.shape[1:]
    empty = np.zeros_like(found, shape=(0, *others))
    name, layer = _layer(_part, (function, empty), arrays)
    zeros = (0,) * len(others)
    layer = {key + zeros if type(key) is tuple else key: task for key, task in layer.items()}
    cuts = (arrays[0].chunks[0], *((size,) for size in empty.shape[1:]))
    return dask.array.Array(_graph(name, layer, arrays), name, cuts, meta=empty)


def looked_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, where the codes are; or on the host, for a table of text."""

    table = move(table, HOST) if is_chunked(codes) else table

    def look_up(_: int, codes: Array) -> Array:
        near = move(table, namespace_of(codes))
        with (xp := namespace_of(near)).active():
            return xp.take(near, move(codes, xp), axis=0)

    return mapped(look_up, codes)


def _layer(
    run: Callable[..., Any], job: Any, arrays: Sequence[Array]
) -> tuple[str, dict[Any, Any]]:
    import cloudpickle

    cluster.allow_cupy(arrays[0])
    name = f"xpml-{uuid.uuid4().hex}"
    frozen = cloudpickle.dumps(job)
    # A large job goes to each worker once. A small one is sooner there if it rides with the tasks.
    layer: dict[Any, Any] = {f"job-{name}": frozen} if len(frozen) > speed.INLINE_JOB_BYTES else {}
    job = next(iter(layer), frozen)
    for i, first_row in enumerate(accumulate(arrays[0].chunks[0][:-1], initial=0)):
        keys = (x if x is None else (x.name, i, *(0,) * (x.ndim - 1)) for x in arrays)
        layer[name, i] = run, job, first_row, *keys
    return name, layer


def _graph(name: str, layer: dict[Any, Any], arrays: Sequence[Array]) -> Any:
    from dask.highlevelgraph import HighLevelGraph

    return HighLevelGraph.from_collections(name, layer, [x for x in arrays if x is not None])


def _summary(job: bytes, first_row: int, *chunks: Array) -> Any:
    try:
        with namespace_of(chunks[0]).active():
            return pickle.loads(job)(first_row, *chunks)
    except (ValueError, TypeError) as error:
        return error


def _merge(*summaries: Any) -> Any:
    errors = (summary for summary in summaries if isinstance(summary, Exception))
    with HOST.active():
        return next(errors, None) or reduce(merged, summaries)


def _part(job: bytes, first_row: float, *chunks: Array) -> Array:
    function, empty = pickle.loads(job)
    if not chunks[0].shape[0]:
        return empty
    try:
        return function(0 if math.isnan(first_row) else first_row, *chunks)
    except ValueError as error:
        if math.isnan(first_row):
            error.add_note("The chunks' sizes are unknown, so rows count from the start of one.")
        raise
