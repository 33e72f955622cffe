"""The records in a model file, for n features and k targets."""

from xpml.data.labels import items
from xpml.files.fields import Fields
from xpml.moments import Moments
from xpml.solvers.factored import Factored
from xpml.solvers.scaling import Scaling
from xpml.solvers.updates import Updater


def summary(model: Fields, n: int, k: int) -> None:
    """What `partial_fit` continues from, if the fit kept it."""
    if model.holds("_summary_", Factored):
        model.record("_summary_", Factored, _factored, n, k)
    else:
        model.optional("_summary_", Moments, moments, n, k, [2])


def moments(fields: Fields, n: int, k: int, scatter_axes: list[int]) -> None:
    _rows_seen(fields, n, k)
    fields.weight("eps")
    axes = fields.n_axes("scatter") if fields.n_axes("scatter") in scatter_axes else scatter_axes[0]
    fields.floats("scatter", *(n, n + k)[:axes])


def _factored(fields: Fields, n: int, k: int) -> None:
    _rows_seen(fields, n, k)
    fields.require(len(fields.floats("root", None, n + k)) <= n, "root", f"at most {n} rows")


def _rows_seen(fields: Fields, n: int, k: int) -> None:
    fields.weight("weight")
    fields.floats("mean", n + k)
    fields.floats("rounding", n)


def stream(fields: Fields, n: int, k: int, n_parameters: int) -> None:
    for name in ("weight", "cut", "first_cost"):
        fields.number(name, 0)
    fields.whole("steps")
    fields.flag("is_settled")
    if "n_rows" in fields:
        fields.number("n_rows", 0)
        fields.whole("strays")
    fields.optional("features", Scaling, _scaling, n)
    fields.optional("targets", Scaling, _scaling, k)
    fields.optional("updater", Updater, _updater, n_parameters)


def _scaling(fields: Fields, n: int) -> None:
    fields.weight("count")
    for name in ("mean", "deviation", "floor", "reach"):
        fields.floats(name, n)


def _updater(fields: Fields, n_parameters: int) -> None:
    solver, momentum = fields.text("solver", "sgd", "adam"), fields.number("momentum", 0)
    fields.whole("steps")
    count = 2 if solver == "adam" else int(momentum > 0)
    fields.each("sums", lambda sums, i: sums.floats(i, n_parameters), count)


def gaussian(fields: Fields, n: int) -> None:
    fields.weight("weight")
    fields.floats("mean", n)
    fields.floats("scale", n)
    if not fields.is_none("whitening"):
        fields.floats("whitening", n, n)
    fields.number("log_peak")
    fields.flag("is_off_centre")
    fields.flag("needs_float64")


def distances(fields: Fields) -> None:
    count = len(fields.floats("values", None))
    fields.require(count, "values", "one or more")
    fields.floats("weights", count)
    fields.weight("count")
    if "rate" in fields:
        fields.number("rate", 0)


def reservoir(fields: Fields, n: int) -> None:
    count = len(fields.floats("X", None, n))
    fields.floats("weights", count)
    fields.floats("keys", count)
    fields.weight("total_weight")


def monomials(fields: Fields, n: int) -> None:
    fields.whole("n_features", n, n)
    fields.whole("degree", 1)
    fields.flag("is_distinct")
    fields.flag("has_bias")


def vocabulary(fields: Fields) -> None:
    ids = items(fields.labels("ids"))
    if added := fields.each("added", Fields.anything):
        is_sound = len({*ids, *added}) == len(ids) + len(added) and type(ids[0]) is type(added[0])
        fields.require(is_sound, "added", "further ids of the same type")


def penalty(fields: Fields) -> None:
    fields.number("factors", 0)
    if not fields.is_none("bias"):
        fields.number("bias", 0)
    fields.flag("automatic")


def ratings(fields: Fields, n_users: int, n_items: int) -> None:
    room = len(fields.indices("others", None, n_items, "int32"))
    fields.floats("values", room)
    used = fields.whole("used", 0, room)
    starts = fields.indices("starts", None, used + 1, "int64")
    counts = fields.indices("counts", len(starts), used + 1, "int64")
    is_sound = len(starts) >= n_users and (starts + counts).max() <= used and counts.sum() <= used
    fields.require(is_sound, "counts", f"the lengths of {n_users} users' lists")
