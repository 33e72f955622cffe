"""Tables without a frame library: a dict of columns, a list of records, or one record."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from xpml.data.spelling import caseless_text, twins_among


def is_plain_table(data: Any) -> bool:
    """Whether `data` is a dict, or a list that starts with one."""
    if isinstance(data, list | tuple):
        return bool(data) and _is_mapping(data[0])
    return _is_mapping(data)


def _is_mapping(data: Any) -> bool:
    # One of SciPy's sparse formats is a dict.
    return type(data) is dict or (isinstance(data, Mapping) and not hasattr(data, "nnz"))


def is_column(value: Any) -> bool:
    """Whether a dict's value holds several cells, or is one."""
    is_sized = hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)
    return is_sized and getattr(value, "ndim", 1) > 0


def is_record(data: Any) -> bool:
    """Whether `data` is one row. Some of its values may be lists, as in a JSON object."""
    return _is_mapping(data) and not all(map(is_column, data.values()))


def plain_names(data: Any) -> list[Any]:
    """The columns of a plain table, in the order in which they first appear."""
    records = [data] if _is_mapping(data) else filter(_is_mapping, data)
    return list(dict.fromkeys(chain.from_iterable(records)))


class PlainFrame:
    """Named columns of one length, with the part of narwhals' interface that xpml uses."""

    def __init__(self, by_name: dict[Any, Any]) -> None:
        self._by_name, self.columns = by_name, list(by_name)
        self.shape = len(next(iter(by_name.values()), ())), len(by_name)

    @classmethod
    def of(cls, data: Any, name: str) -> "PlainFrame":
        """A key that only some records have is missing in the others."""
        if not _is_mapping(data):
            return cls(_transposed(data, name))
        if data and all(map(_is_mapping, data.values())):
            raise TypeError(
                f"{name} is a dict of dicts, which could hold rows or columns: pass a list of "
                "records, or a dict of lists, as from .to_dict('list')."
            )
        if is_record(data):
            return cls({key: [cell] for key, cell in data.items()})
        _require_same_rows(data, name)
        return cls(dict(data))

    def __getitem__(self, index: tuple[slice, list[int]]) -> "PlainFrame":
        """Some columns, as `frame[:, positions]`."""
        return PlainFrame({self.columns[j]: self._by_name[self.columns[j]] for j in index[1]})

    def to_native(self) -> dict[Any, Any]:
        return self._by_name


def _transposed(records: Any, name: str) -> dict[Any, list[Any]]:
    for row, record in enumerate(records):
        if not _is_mapping(record):
            raise TypeError(f"{name} is a list of records, but row {row} is {record!r:.80}.")
    keys = plain_names(records)
    for first, second in twins_among([key for key in keys if isinstance(key, str)], caseless_text):
        if not any(first in record and second in record for record in records):
            raise ValueError(
                f"Some records of {name} have the key {first!r:.80}, and others {second!r:.80}: "
                "spell it in one way."
            )
    return {key: [record.get(key) for record in records] for key in keys}


def _require_same_rows(columns: Mapping[Any, Any], name: str) -> None:
    first, labelled = next(iter(columns), None), None
    for key, column in columns.items():
        if getattr(column, "ndim", 1) > 1:
            raise ValueError(f"Column {key!r} of {name} has {column.ndim} axes: give each a key.")
        if len(column) != len(columns[first]):
            raise ValueError(
                f"Column {key!r} of {name} has {len(column)} rows, but {first!r} has "
                f"{len(columns[first])}: give every column an entry for each row."
            )
        if hasattr(getattr(column, "index", None), "equals"):
            labelled = key if labelled is None else labelled
            if not column.index.equals(columns[labelled].index):
                raise ValueError(
                    f"Columns {labelled!r} and {key!r} of {name} have different indexes: pass "
                    f"pandas.DataFrame({name}) to pair them by label, or arrays for by position."
                )
