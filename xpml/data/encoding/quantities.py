"""Columns of numbers and of dates: their gaps, and the calendar's cycles."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpml.backend import Array
from xpml.data.encoding.columns import Quantities, distinct, quantities
from xpml.data.encoding.kinds import misfit
from xpml.data.encoding.text import Form, read_cell
from xpml.files.fields import Field, Fields

#: For each unit: the forms of cell that it takes, and what messages call them.
_UNITS = {
    "number": ((Form.NUMBER, Form.CODE), "a number"),
    "seconds": ((Form.DURATION, Form.NUMBER), "a duration"),
    "days": ((Form.DATE,), "a date without a time zone"),
    "UTC days": ((Form.ZONED_DATE,), "a time with a zone"),
    "parts of days": ((Form.TIME,), "a time of day"),
}
#: Each cycle's length in days, and its harmonics. Three tell all the days of a week apart.
_CYCLES = {"year": (365.2425, 2), "week": (7.0, 3), "day": (1.0, 2)}
#: By name, each wave's angle per day and its angle at the start of 1970.
WAVES = {
    f"{cycle}_{shape}{harmonic if harmonic > 1 else ''}": (math.tau * harmonic / days, phase)
    for cycle, (days, most) in _CYCLES.items()
    for harmonic in range(1, most + 1)
    for shape, phase in (("sin", 0.0), ("cos", math.pi / 2))
}
_NEARLY = 0.9  # Of a cycle: January to December spans a year.
_LEAST_VARIANCE = 0.02  # A full wave has 0.5. A change of clocks in summer gives less than this.
_MOST_TIMES = 4096  # Enough to show which parts of a cycle occur.


@dataclass(frozen=True)
class Quantity:
    """Column `position` is a feature less its `origin`, with the `median` in any gap."""

    position: int
    unit: str
    origin: float
    median: float
    has_gaps: bool
    waves: list[str]

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        fields["position"].whole(0, n - 1)
        is_date = fields["unit"].text(*_UNITS).endswith("days")
        for name in ("origin", "median"):
            (field := fields[name]).require(math.isfinite(field.number()), "finite")
        fields["has_gaps"].flag()
        fields["waves"].each(lambda wave: Field.text(wave, *WAVES), None if is_date else 0)

    @classmethod
    def of(cls, position: int, column: Quantities, weight: Array | None) -> "Quantity | None":
        """`None` if no row with any weight has a value."""
        form, values = column
        if weight is not None:
            values, weight = values[weight > 0], weight[weight > 0]
        if has_gaps := not _has_no_gaps(values):
            is_there = ~np.isnan(values)
            values, weight = values[is_there], None if weight is None else weight[is_there]
        if not len(values):
            return None
        unit = next(unit for unit, (forms, _) in _UNITS.items() if forms[0] is form)
        if not unit.endswith("days"):
            return cls(position, unit, 0.0, _median(values, weight), has_gaps, [])
        times = np.unique(values)
        origin = float(math.floor(times[0]))
        return cls(position, unit, origin, _median(values, weight), has_gaps, _waves(times))

    @property
    def is_date(self) -> bool:
        return self.unit.endswith("days")

    def value(self, cell: Any) -> float:
        """One cell's number, or NaN."""
        if type(cell) is float and self.unit == "number" and not math.isinf(cell):
            return cell
        (form, value), (forms, called) = read_cell(cell), _UNITS[self.unit]
        if math.isinf(value):
            raise _infinite()
        if form in forms or form is Form.MISSING or form is Form.PLACEHOLDER:
            return value
        raise misfit(cell, form, called)

    def values(self, column: Any) -> Array:
        """A whole column's."""
        found = quantities(column)
        if found is None or found.form not in _UNITS[self.unit][0]:
            return distinct(column).mapped(self.value, np.float64)
        _has_no_gaps(found.values)
        return found.values


def _infinite() -> ValueError:
    return ValueError("it has an infinite value (inf): replace that, or leave the cell empty")


def _has_no_gaps(values: Array) -> bool:
    """Raises for an infinite value."""
    if np.isfinite(values).all():
        return True
    if np.isinf(values).any():
        raise _infinite()
    return False


def _median(values: Array, weight: Array | None) -> float:
    """That of the rows, with each repeated by its weight."""
    if weight is None:
        ranked, half = np.partition(values, len(values) // 2), len(values) // 2
        low, high = ranked[: half + len(values) % 2].max(), ranked[half]
    else:
        order = np.argsort(values)
        reached = np.cumsum(weight[order])
        halves = reached[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12])
        low, high = values[order[np.searchsorted(reached, halves)]]
    return float(low / 2 + high / 2)


def _waves(times: Array) -> list[str]:
    """The waves that these rising days span and resolve, and that earlier ones do not explain."""
    span, step = times[-1] - times[0], np.diff(times).min(initial=math.inf)
    if len(times) > _MOST_TIMES:  # At random, as even steps could fall on one hour of the day.
        times = np.random.default_rng(0).choice(times, _MOST_TIMES, replace=False)
    kept = []
    for cycle, (days, _) in _CYCLES.items():
        known = [np.full(len(times), len(times) ** -0.5)]  # Orthonormal.
        for i, name in enumerate(name for name in WAVES if name.startswith(cycle)):
            rate, phase = WAVES[name]
            is_still = i >= 2 and len(known) == 1  # A harmonic would only magnify small shifts.
            if span < _NEARLY * days or step > _NEARLY * math.tau / rate or is_still:
                break
            wave = np.sin(times * rate + phase)
            wave -= (np.array(known) @ wave) @ known
            if (square := wave @ wave) > _LEAST_VARIANCE * len(times):
                known.append(wave / square**0.5)
                kept.append(name)
    return kept
