"""Matching the columns of frames by name."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xpml.data.arrays import Names
from xpml.data.native import as_frame, column_names
from xpml.data.spelling import caseless_text, plain_text
from xpml.exceptions import warn

IN_FIT = "seen in fit"
#: What pandas and Polars call a first column without a header.
HEADERLESS = "Unnamed: 0", ""


def column_positions(
    names: Names,
    expected: Names,
    name: str,
    source: str = IN_FIT,
    *,
    may_rename: bool = False,
    known: Names = None,
) -> list[int] | None:
    """Where each expected column is among `names`, or `None` to take them as they come.

    With `may_rename`, other names will do, as long as no expected one has changed its place.
    `known` columns are never taken for a misnamed one.
    """
    if names is None or expected is None:
        return None
    given, wanted = [str(column) for column in names], [str(column) for column in expected]
    if given == wanted or len(set(wanted)) < len(wanted):
        return None
    # A frame made from an array has its positions for labels, and says nothing by them.
    if [str(j) for j in range(len(given))] in (given, wanted) and set(given) != set(wanted):
        return None
    found = matches(given, wanted)
    if len(found) == len(wanted):
        return [found[column] for column in wanted]
    if may_rename and all(found.get(column, j) == j for j, column in enumerate(wanted)):
        return None
    missing = [column for column in wanted if column not in found]
    unseen = sorted(set(given) - {given[j] for j in found.values()} - set(known or ()))
    instead = f" It has {_some(unseen)} instead: rename the right ones." if unseen else ""
    raise ValueError(f"{name} lacks the column(s) {_some(missing)} {source}.{instead}")


def matches(given: list[str], wanted: list[str]) -> dict[str, int]:
    """The position of each wanted name, in the nearest spelling that only it can mean."""
    found: dict[str, int] = {}
    for spelling in (str, plain_text, caseless_text):
        if not (absent := [column for column in wanted if column not in found]):
            break
        taken, spare, claims = set(found.values()), defaultdict(list), defaultdict(list)
        for j, column in enumerate(given):
            if j not in taken:
                spare[spelling(column)].append(j)
        for column in absent:
            claims[spelling(column)].append(column)
        for key, columns in claims.items():
            if len(columns) == len(spare[key]) == 1:
                found[columns[0]] = spare[key][0]
    return found


def _some(columns: list[str]) -> str:
    return ", ".join(f"{column!r:.80}" for column in columns[:5]) + ", ..." * (len(columns) > 5)


def with_columns(
    data: Any, expected: Names, name: str, source: str = IN_FIT, *, may_rename: bool = False
) -> Any:
    """`data` with the expected columns in their order, if it is a frame."""
    if expected is None:
        return data
    order = column_positions(column_names(data), expected, name, source, may_rename=may_rename)
    return data if order is None else as_frame(data, name)[:, order].to_native()


def with_columns_like(data: Any, name: str, leader: Any, leader_name: str) -> Any:
    """`data` with its columns in the order of another argument's, where they share names."""
    return with_columns(data, column_names(leader), name, f"of {leader_name}", may_rename=True)


def class_positions(names: Names, classes: Sequence[Any], name: str) -> list[int] | None:
    """The column that is named after each class, or `None` if the names are not the classes."""
    if names is None:
        return None
    headers = {column: column for column in names}
    for column in names:  # Only pandas has numbers for headers: elsewhere 1.0 is "1" or "1.0".
        with suppress(ValueError):
            headers.setdefault(float(str(column)), column)
    expected = [headers.get(label, label) for label in classes]
    return column_positions(names, expected, name, "named after the classes", may_rename=True)


def doubt_row_numbers(names: Names) -> None:
    """Warn of the column that a CSV file's index becomes. Only its header hints at what it is."""
    if names is not None and str(names[0]) in HEADERLESS:
        warn(
            f"The first column of X has no header ({names[0]!r}), like the row numbers that to_csv "
            "writes, but is used as a feature: drop it, or name it if it is one.",
            UserWarning,
        )
