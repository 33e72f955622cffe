"""What one cell holds, whether it comes as a Python value or spelled out as text."""

import datetime
import math
import numbers
import re
import unicodedata
from decimal import Decimal
from enum import Enum, auto
from typing import Any

import numpy as np

from xpml.data.spelling import caseless_text

MICROSECONDS_A_DAY = 86_400_000_000
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)

#: How files spell a missing value. A dash is not here, because in accounts it is 0.
PLACEHOLDERS = frozenset(["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?"])
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMBER = r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,3})?|inf|infinity)"
_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_PLAIN_NUMBER = re.compile(_NUMBER, re.ASCII)
_WHOLE_AS_FLOAT = re.compile(r"-?\d+\.0+")
_LEADING_ZERO = re.compile(r"0\d+", re.ASCII)
_ISO_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d(?:[t ]{_CLOCK} ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?)?")
_COMPACT_ISO_DATE = re.compile(r"\d{8}t\d{6}z?")
_ISO_MONTH, _ISO_TIME = re.compile(r"\d{4}-\d\d"), re.compile(_CLOCK)
_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹₩₽¢]|usd|eur|gbp|chf|rs\.?)"
_DIGITS = r"(?:\d{1,3}(?:[,.'’ ]\d{2,3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)?(?:e[+-]\d+)?|[.,]\d+)"
_AMOUNT = re.compile(
    rf"[(+−–-]?(?:{_CURRENCY} ?[+−-]?{_DIGITS}(?:k|m|bn?)?|{_DIGITS}(?: ?(?:%|{_CURRENCY}))?)[)-]?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"\d\d(?:\d\d)?"
_LOCAL_DATE = (
    rf"\d\d?([/.-])\d\d?\1{_YEAR}|\d{{4}}[/.-]\d\d?[/.-]\d\d?|\d\d?/\d{{4}}"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}[ -]{_MONTH}|{_MONTH}(?: {_DAY})?),?[ -]{_YEAR}"
)
_LOCAL_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?[a-z]{1,4}| ?[+-][\d:]{2,5})?"
_OTHER_DATE = re.compile(
    rf"(?:{_LOCAL_DATE})(?:(?:,? |t){_LOCAL_TIME})?|(?:-?\d+ days?,? \+?)?{_LOCAL_TIME}|-?\d+ days"
    rf"|[a-z]{{3}} {_MONTH} +{_DAY} {_LOCAL_TIME} \d{{4}}"
)
_WITH_UNIT = re.compile(rf"[+-]?{_DIGITS} ?([^\W\d][\w/]{{0,7}}|°[cf]?)")
_LONGEST = 64  # No number or date takes more characters.


class Form(Enum):
    """What a cell looks like."""

    MISSING = auto()
    PLACEHOLDER = auto()  # Missing among numbers or dates, but a word among words.
    NUMBER = auto()
    DURATION = auto()
    DATE = auto()
    ZONED_DATE = auto()
    TIME = auto()  # Of day.
    CODE = auto()  # Digits with a leading zero.
    AMOUNT = auto()  # A number in a spelling that could be misread.
    OTHER_DATE = auto()  # The same for a date.
    WORD = auto()


def read_cell(cell: Any) -> tuple[Form, float]:
    """A cell's form, and its number: for a duration in seconds, and for a date in days from 1970.

    A time with a zone is taken in UTC. A cell that is no scalar is a `TypeError`.
    """
    if isinstance(cell, str):
        return _read_text(cell.strip().lower())
    if isinstance(cell, float | int | Decimal | np.bool_):
        return _number(cell)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return read_cell(cell.astype(f"{cell.dtype.kind}8[us]").item())
    if cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return Form.MISSING, math.nan
    if isinstance(cell, numbers.Real):
        return _number(cell)
    if isinstance(cell, datetime.timedelta):
        return Form.DURATION, cell // _MICROSECOND / 1e6
    if isinstance(cell, datetime.date | datetime.time):
        return _instant(cell)
    if type(cell).__name__ == "Period":  # Of pandas.
        return _instant(cell.start_time)
    if isinstance(cell, numbers.Complex):
        raise ValueError("Complex data not supported: split it into real and imaginary parts")
    if hasattr(cell, "__len__") and not isinstance(cell, bytes):
        raise TypeError(
            f"a cell's argument must be a string, a number or a date, not a {type(cell).__name__}"
        )
    return Form.WORD, math.nan


def _number(cell: Any) -> tuple[Form, float]:
    try:
        value = float(cell)
    except OverflowError:
        value = math.inf
    return Form.MISSING if math.isnan(value) else Form.NUMBER, value


def _instant(when: datetime.date | datetime.time) -> tuple[Form, float]:
    if isinstance(when, datetime.time):
        return Form.TIME, _instant(datetime.datetime.combine(_EPOCH, when))[1] % 1
    if not isinstance(when, datetime.datetime):
        when = datetime.datetime.combine(when, datetime.time())
    since = datetime.datetime.combine(when.date(), when.time()) - _EPOCH
    if (offset := when.utcoffset()) is None:
        return Form.DATE, since // _MICROSECOND / MICROSECONDS_A_DAY
    return Form.ZONED_DATE, (since - offset) // _MICROSECOND / MICROSECONDS_A_DAY


def _read_text(text: str) -> tuple[Form, float]:
    if not text:
        return Form.MISSING, math.nan
    if len(text) > _LONGEST:
        return Form.WORD, math.nan
    if _PLAIN_NUMBER.fullmatch(text):
        return Form.CODE if _LEADING_ZERO.fullmatch(text) else Form.NUMBER, float(text)
    if text in _TRUTHS:
        return Form.NUMBER, _TRUTHS[text]
    if text in PLACEHOLDERS:
        return Form.PLACEHOLDER, math.nan
    if when := _iso(text):
        return _instant(when)
    text = unicodedata.normalize("NFKC", text)
    if _OTHER_DATE.fullmatch(text):
        return Form.OTHER_DATE, math.nan
    return Form.AMOUNT if _AMOUNT.fullmatch(text) else Form.WORD, math.nan


def _iso(text: str) -> datetime.datetime | datetime.time | None:
    try:
        if _ISO_DATE.fullmatch(text):
            zone = text[11:].replace("utc", "z").replace(" ", "")
            return datetime.datetime.fromisoformat((text[:11] + zone).upper())
        if _COMPACT_ISO_DATE.fullmatch(text):
            return datetime.datetime.fromisoformat(text.upper())
        if _ISO_MONTH.fullmatch(text):
            return datetime.datetime.fromisoformat(f"{text}-01")
        return datetime.time.fromisoformat(text) if _ISO_TIME.fullmatch(text) else None
    except ValueError:  # Such as a 30th of February.
        return None


def unit_of(cell: Any) -> str | None:
    """The "kg" of "12 kg"."""
    is_short_text = isinstance(cell, str) and len(cell) <= _LONGEST
    found = _WITH_UNIT.fullmatch(cell.strip().lower()) if is_short_text else None
    return found[1] if found else None


def spelled(cell: Any) -> str:
    """A cell as the name of a level, which is the same for 3, 3.0 and "3"; "" if it is missing."""
    if isinstance(cell, str):
        return " ".join(cell.lstrip("\ufeff").split())
    form, value = read_cell(cell)
    if form is Form.MISSING:
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(bool(cell))
    if form in (Form.NUMBER, Form.DURATION):
        is_exact = isinstance(cell, int | np.integer | Decimal) and form is Form.NUMBER
        return str(int(cell if is_exact else value)) if value.is_integer() else repr(value)
    if form in (Form.DATE, Form.ZONED_DATE):
        when = str(np.datetime64(round(value * 86_400_000), "ms")).replace("T", " ")
        return when.removesuffix(".000").removesuffix(" 00:00:00")
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def level_key(name: str) -> str:
    """What the spellings of one level share."""
    if name.endswith("0") and _WHOLE_AS_FLOAT.fullmatch(name):
        return name.partition(".")[0]
    return name.lower() if name.isascii() else caseless_text(unicodedata.normalize("NFKC", name))
