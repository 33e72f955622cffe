"""Where a metric computes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from xpml.backend import HOST, Namespace, is_array, namespace_of
from xpml.data import chunks
from xpml.data.arrays import as_array, require_rows
from xpml.data.blocks import merged
from xpml.data.headers import with_columns_like
from xpml.data.indexes import require_aligned
from xpml.data.targets import require_some_weight


@contextmanager
def on_device(*arguments: Any) -> Iterator[Namespace]:
    """Compute off the host if any argument is off it."""
    homes = [namespace_of(argument) for argument in arguments if is_array(argument)]
    xp = next((home for home in homes if home is not HOST), HOST)
    with xp.active():
        yield xp


def summed(summarise: Callable[..., Any], y_true: Any, y_pred: Any, sample_weight: Any) -> Any:
    """`summarise` of the three arguments; merged over chunks if `y_pred` is a Dask array."""
    require_aligned(y_true=y_true, y_pred=y_pred, sample_weight=sample_weight)
    if not chunks.is_chunked(y_pred):
        y_pred = with_columns_like(y_pred, "y_pred", y_true, "y_true")
        return summarise(y_true, y_pred, sample_weight)
    y_pred = chunks.by_rows(chunks.measured(y_pred))

    def matching(values: Any, name: str) -> Any:
        values = chunks.measured(values) if chunks.is_chunked(values) else as_array(values, name)
        if name == "sample_weight" and values.ndim == 0:
            values = HOST.broadcast_to(values, y_pred.shape[:1])
        require_rows(values, name, y_pred.shape[0], "y_pred")
        return chunks.cut_like(values, y_pred)

    def in_chunk(_: int, truth: Any, guess: Any, weight: Any) -> list[Any]:
        return [summarise(truth, guess, weight)] if weight is None or weight.any() else []

    weight = None if sample_weight is None else matching(sample_weight, "sample_weight")
    summaries = chunks.summed(in_chunk, matching(y_true, "y_true"), y_pred, weight)
    require_some_weight(len(summaries))
    return reduce(merged, summaries)
