"""What an encoder did with each column, in words."""

from xpml.data.encoding.categories import Category
from xpml.data.encoding.layout import Layout
from xpml.data.encoding.quantities import Quantity

_SHOWN_LEVELS = 3
_ADJECTIVES = {"year": "yearly", "week": "weekly", "day": "daily"}


def kinds_of(layout: Layout) -> dict[str, str]:
    kinds = {one.position: "date" if one.is_date else "number" for one in layout.quantities}
    kinds |= {one.position: "category" for one in layout.categories}
    return {name: kinds.get(j, "dropped") for j, name in enumerate(layout.names)}


def described(layout: Layout) -> str:
    """A heading, and then a line for each column."""
    notes = dict(enumerate(layout.dropped))
    notes |= {one.position: _of_quantity(one) for one in layout.quantities}
    notes |= {one.position: _of_category(one) for one in layout.categories}
    # No control codes for a terminal.
    names = [name if name and name.isprintable() else repr(name) for name in layout.names]
    width = min(max(map(len, names)), 40)
    lines = (
        f"  {name:{width}}  {kind:8}  {notes[j]}".rstrip()
        for j, (name, kind) in enumerate(zip(names, kinds_of(layout).values(), strict=True))
    )
    heading = f"{_counted(len(names), 'column')} to {_counted(len(layout.features), 'feature')}"
    return "\n".join([heading, *lines])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _of_quantity(quantity: Quantity) -> str:
    if not quantity.is_date:
        notes = ["in seconds"] * (quantity.unit == "seconds")
        return "; ".join(
            notes + [f"gaps marked, and filled with {quantity.median:g}"] * quantity.has_gaps
        )
    cycles = dict.fromkeys(_ADJECTIVES[wave.partition("_")[0]] for wave in quantity.waves)
    notes = [f"a trend in {quantity.unit}", *[f"cycles: {', '.join(cycles)}"] * bool(cycles)]
    return "; ".join(notes + ["gaps marked"] * quantity.has_gaps)


def _of_category(category: Category) -> str:
    count = _SHOWN_LEVELS + (len(category.levels) == _SHOWN_LEVELS + 1)
    shown = [
        repr(level[:24] + "…" * (len(level) > 24)) if level else "missing"
        for level in category.levels[:count]
    ]
    more = len(category.levels) - len(shown)
    notes = [", ".join(shown) + f" and {more:,} more" * (more > 0)] * bool(shown)
    place = " in 'other'" if category.has_other else ", without a feature"
    notes += [f"{category.n_rare:,} rare{place}"] * (category.n_rare > 0)
    return "; ".join(notes + ["the first has no feature"] * category.drops_first)
