"""Writing outcomes into the tables of docs/performance.md, and drawing its chart from those."""

import re
from pathlib import Path

from bench.harness import Job, Outcome
from bench.jobs import ALL
from bench.report import as_row, cells_of

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_SHOWN = ["Job", "xpml", "Fastest peer", "Ratio", "Floor", "Limit", "Extra memory"]


def _heading(job: Job) -> str:
    return "On a GPU" if job.on_gpu else job.section


def _table(page: str, heading: str) -> re.Match[str]:
    """The rows of the first table after a heading."""
    return re.search(rf"^#+ {heading}\n.*?^\| --- [^\n]*\n((?:\|[^\n]*\n)*)", page, re.M | re.S)


def _rows(table: re.Match[str]) -> dict[str, str]:
    return {row.split(" | ")[0].removeprefix("| "): row for row in table[1].splitlines()}


def publish(outcome: Outcome) -> None:
    """Replace this job's row, and drop any row whose job no longer exists."""
    page, heading = PAGE.read_text(encoding="utf-8"), _heading(outcome.job)
    cells, table = cells_of(outcome, with_floor=True), _table(page, heading)
    if not cells["xpml"]:
        return
    rows = _rows(table) | {outcome.job.name: as_row(cells[column] for column in _SHOWN)}
    names = [job.name for job in ALL if _heading(job) == heading and job.name in rows]
    text = "".join(f"{rows[name]}\n" for name in names)
    PAGE.write_text(page[: table.start(1)] + text + page[table.end(1) :], encoding="utf-8")


def draw_chart() -> None:
    """A dot for each row with a peer, by its ratio. Those that lose are red."""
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
