"""Labels, ids and headers that are one word in several spellings."""

import unicodedata
from collections.abc import Callable
from typing import NoReturn

from xpml.backend import Array
from xpml.exceptions import warn


def plain_text(text: str) -> str:
    """Text as it looks: without stray spaces, and with each accent encoded in one way."""
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").strip())


def caseless_text(text: str) -> str:
    """Text as it reads: plain, in one letter case, and with single spaces between words."""
    return " ".join(plain_text(text.casefold()).split())


def _bare_text(text: str) -> str:
    """Looser than is safe for matching, where x² is not x2, but right for a warning."""
    letters = unicodedata.normalize("NFKC", caseless_text(text)).replace(" ", "")
    return "".join(filter(str.isprintable, letters)).removesuffix(".")


def require_distinct_text(classes: Array, name: str) -> None:
    """Raise on the labels that a spreadsheet's empty cells and stray spaces leave behind."""
    for label in _texts(classes):
        if not label.strip():
            raise ValueError(f"{name} has the blank label {label!r}: label or drop those rows.")
    require_one_spelling(classes, name)


def require_one_spelling(classes: Array, name: str) -> None:
    """Raise if two labels look the same."""
    if twins := twins_among(_texts(classes), plain_text):
        refuse_spellings(f"{name} has both", *twins[0])


def refuse_spellings(opening: str, first: str, second: str) -> NoReturn:
    raise ValueError(
        f"{opening} {first!a:.80} and {second!a:.80}, which differ only in spaces or in the "
        "encoding of an accent: make them the same, or rename one."
    )


def doubt_near_spellings(classes: Array, name: str) -> None:
    """Warn if two classes read the same. It is no error, since "a" and "A" can be two letters."""
    if twins := twins_among(_texts(classes), _bare_text):
        shown = "; ".join(f"{first!r:.80} and {second!r:.80}" for first, second in twins[:5])
        warn(
            f"{name} has labels that are spelled almost alike, and each counts as a class: "
            f"{shown}. If they mean the same, make them the same.",
            UserWarning,
        )


def _texts(classes: Array) -> list[str]:
    if classes.dtype.kind not in "OUT":
        return []
    return [label for label in classes.tolist() if isinstance(label, str)]


def twins_among(texts: list[str], spelling: Callable[[str], str]) -> list[tuple[str, str]]:
    """The pairs of different texts that are the same in this spelling."""
    seen: dict[str, str] = {}
    pairs = ((seen.setdefault(spelling(label), label), label) for label in texts)
    return [(first, second) for first, second in pairs if first != second]
