"""Outcomes as the rows of a Markdown table."""

import math
from collections.abc import Iterable

from bench.harness import Outcome

_COLUMNS = [
    "Job",
    "xpml",
    "Fastest peer",
    "Ratio",
    "Floor",
    "Limit",
    "Quality",
    "Extra memory",
    "Others",
]


def duration(seconds: float | None) -> str:
    if seconds is None or math.isnan(seconds):
        return ""
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def table_row(outcome: Outcome, with_floor: bool) -> str:
    return as_row(cells_of(outcome, with_floor).values())


def as_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def as_header(columns: list[str] = _COLUMNS) -> str:
    return f"{as_row(columns)}\n{as_row('---' for _ in columns)}"


def cells_of(outcome: Outcome, with_floor: bool) -> dict[str, str]:
    ranked = sorted(outcome.peers, key=outcome.peers.__getitem__)
    over = {name: ">" * (name in outcome.unfinished) for name in ranked}
    peers = [f"{name} {over[name]}{duration(outcome.peers[name])}" for name in ranked]
    ratio = outcome.peers[ranked[0]] / outcome.seconds if ranked else None
    floor = outcome.job.floor if with_floor else None
    memory = (
        f"{outcome.extra_bytes / 1e6:.3g} MB"
        if outcome.extra_bytes < 999e6
        else f"{outcome.extra_bytes / 1e9:.2g} GB"
    )
    if outcome.data_bytes > 50e6:
        memory += f" ({outcome.extra_bytes / outcome.data_bytes:.0%} of X)"
    marks = "({})" if outcome.job.peer_does_less else "**{}**"
    cells = [
        outcome.job.name,
        duration(outcome.seconds),
        peers[0] if peers else "",
        marks.format(f"{over[ranked[0]]}{ratio:.{1 if ratio > 0.3 else 2}f}") if ratio else "",
        f"{floor:g}{', missed' if ratio and ratio < floor else ''}" if floor else "",
        duration(outcome.limit_seconds),
        "" if outcome.quality is None else f"{outcome.quality:.7g}",
        memory if outcome.extra_bytes > 1e6 else "",
        "; ".join(peers[1:] + outcome.notes),
    ]
    return dict(zip(_COLUMNS, cells, strict=True))
