"""Writing outcomes into docs/benchmarks.md, and summing its tables up in docs/performance.md."""

import re
from collections.abc import Iterable
from pathlib import Path

from bench.harness import Job, Outcome
from bench.jobs import ALL
from bench.report import as_row, cells_of

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
OVERVIEW = PAGE.with_name("performance.md")
_SHOWN = ["Job", "xpml", "Fastest peer", "Ratio", "Floor", "Limit", "Extra memory"]
#: The overview's jobs by their names in the benchmark, and then as a user would put them.
WHOLE_JOBS = {
    "table to logistic, 500,000 × 20 with 1,500 levels": "Classify a raw table of 500,000 rows",
    "one JSON record of 22 columns to probabilities": "Answer one JSON record",
    "lasso search 200,000 × 100 f64": "Tune a lasso on 200,000 × 100",
    "logistic search 200,000 × 100 f64": "Tune a logistic regression on 200,000 × 100",
    "linear 1M × 100 f64": "Fit a linear regression to 1M × 100",
    "logistic 1M × 100 f64": "Fit a logistic regression to 1M × 100",
    "sparse logistic 1M × 1M, 50 a row": "Classify a million documents by their words",
    "network to 93% on 5,000 MNIST digits": "Train a network to 93% on 5,000 digits",
    "PCA 1M × 100 f64, 10 components": "Find ten principal components of 1M × 100",
    "k-means 500,000 × 32, k = 64": "Find 64 clusters in 500,000 × 32",
    "robust Gaussian 100,000 × 20": "Learn what is normal from 100,000 dirty rows",
    "clicks, 2M pairs, top ten for 20,000 users": "Turn 2M clicks into 20,000 top tens",
}


def _heading(job: Job) -> str:
    return "On a GPU" if job.on_gpu else job.section


def _table(page: str, heading: str) -> re.Match[str]:
    """The rows of the first table after a heading."""
    return re.search(rf"^#+ {heading}\n.*?^\| --- [^\n]*\n((?:\|[^\n]*\n)*)", page, re.M | re.S)


def _rows(table: re.Match[str]) -> dict[str, str]:
    return {row.split(" | ")[0].removeprefix("| "): row for row in table[1].splitlines()}


def _refilled(table: re.Match[str], rows: Iterable[str]) -> str:
    """The table's page, with these rows in place of its own."""
    text = "".join(f"{row}\n" for row in rows)
    return table.string[: table.start(1)] + text + table.string[table.end(1) :]


def publish(outcome: Outcome) -> None:
    """Replace this job's row, and drop any row whose job no longer exists."""
    page, heading = PAGE.read_text(encoding="utf-8"), _heading(outcome.job)
    cells, table = cells_of(outcome, with_floor=True), _table(page, heading)
    if not cells["xpml"]:
        return
    rows = _rows(table) | {outcome.job.name: as_row(cells[column] for column in _SHOWN)}
    names = [job.name for job in ALL if _heading(job) == heading and job.name in rows]
    PAGE.write_text(_refilled(table, (rows[name] for name in names)), encoding="utf-8")


def overview() -> str:
    """That page, with the whole jobs' times and ratios as the full tables have them."""
    page = PAGE.read_text(encoding="utf-8")
    jobs = {job.name: job for job in ALL if not job.on_gpu}
    rows = (
        as_row([title, *_rows(_table(page, _heading(jobs[name])))[name].split(" | ")[1:4]])
        for name, title in WHOLE_JOBS.items()
    )
    return _refilled(_table(OVERVIEW.read_text(encoding="utf-8"), "Performance"), rows)


def sum_up() -> None:
    OVERVIEW.write_text(overview(), encoding="utf-8")
    _draw_chart()


def _draw_chart() -> None:
    """A dot for each row whose peer does the same work, by its ratio. Those that lose are red."""
    from matplotlib.figure import Figure

    page = PAGE.read_text(encoding="utf-8")
    headings = list(dict.fromkeys(map(_heading, sorted(ALL, key=lambda job: job.on_gpu))))
    figure = Figure((9, 1.2 + 0.55 * len(headings)), layout="constrained")
    ax, labels = figure.subplots(), []
    for line, heading in enumerate(headings):
        ratios = sorted(map(float, re.findall(r"\*\*>?([\d.]+)\*\*", _table(page, heading)[1])))
        heights = [line + 0.13 * (i % 5 - 2) for i in range(len(ratios))]
        colours = ["C3" if ratio < 1 else "C1" if ratio < 2 else "C0" for ratio in ratios]
        ax.scatter(ratios, heights, s=16, c=colours)
        labels.append(f"{heading}\n{sum(ratio >= 2 for ratio in ratios)} of {len(ratios)} reach 2")
    ax.axvline(1, color="0.2", linewidth=1)
    ax.axvline(2, color="0.5", linewidth=1, linestyle="--")
    ax.set_xscale("log")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_yticks(range(len(headings)), labels)
    ax.set_xlabel("the fastest peer's time over xpml's: red is slower, orange is short of 2")
    ax.invert_yaxis()
    figure.savefig(PAGE.parent / "images" / "performance.png", dpi=90, metadata={"Software": None})
