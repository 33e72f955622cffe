"""Seeded tables with the columns that people really have, mixed freely."""

from functools import cache

import numpy as np
import pandas as pd

from tests.datasets import DATA

REAL = ["ames", "credit", "diamonds", "mpg", "penguins", "taxis", "telco", "titanic"]


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def shape(rng, most_values, least_rows=2, most_columns=1500):
    """Rows and columns, drawn continuously so that every threshold has cases on both sides."""
    # Large cases take most of the time, so they are drawn less often.
    values = log_uniform(rng, 8, most_values if rng.random() < 0.15 else min(most_values, 30_000))
    family = rng.choice(["tall", "square", "wide"], p=[0.6, 0.2, 0.2])
    if family == "square":
        n = max(round(values**0.5), 1)
        m = n + rng.integers(-3, 4)
    else:
        short = round(log_uniform(rng, 1, values**0.5))
        m, n = (values // short, short) if family == "tall" else (short, values // short)
    return int(min(max(m, least_rows), 200_000)), int(min(n, most_columns))


class _Columns:
    """Each public method gives a few related columns."""

    def __init__(self, rng, m):
        self.rng, self.m, self.made = rng, m, []
        self._factors = rng.normal(size=(m, 3)) * rng.choice([0, 0.5, 3])
        self._decades = rng.choice([0, 0, 0.3, 1])

    def _normal(self):
        z = self.rng.normal(size=self.m) + self._factors @ self.rng.normal(size=3)
        return z / max(z.std(), 1)

    def measurements(self):
        unit = 10 ** (self._decades * self.rng.uniform(-4, 6))
        return [(self._normal() + self.rng.choice([0, 0, 5, 1000])) * unit]

    def dummies(self):
        count = round(log_uniform(self.rng, 2, 40))
        shares = np.arange(1, count + 1) ** -self.rng.uniform(0, 2)
        levels = self.rng.choice(count, self.m, p=shares / shares.sum())
        return list(np.eye(count)[levels].T[self.rng.integers(2) :])

    def parts_and_total(self):
        unit, digits = log_uniform(self.rng, 10, 1e6), self.rng.choice([0, 2])
        parts = [(unit * np.exp(self._normal() / 2)).round(digits) for _ in range(3)]
        parts[1] *= self.rng.random(self.m) < 0.5
        return [*parts, sum(parts)]

    def constant(self):
        return [np.full(self.m, self.rng.choice([0, 1, 0.1, 2024, 1.7e9]))]

    def duplicate(self):
        """The same column again, perhaps in other units."""
        original = self.made[self.rng.integers(len(self.made))] if self.made else self._normal()
        factor, offset = [(1, 0), (1, 0), (1000, 0), (1.8, 32), (-1, 1)][self.rng.integers(5)]
        return [original * factor + offset]

    def rare(self):
        column = np.zeros(self.m)
        column[self.rng.integers(self.m, size=self.rng.integers(1, 4))] = self.rng.choice([1, 2500])
        return [column]

    def whole_numbers(self):
        level, spread = [(3, 1), (40, 12), (1990, 20), (128, 60)][self.rng.integers(4)]
        return [(level + spread * self._normal()).round()]

    def money_and_share(self):
        money = log_uniform(self.rng, 1e2, 1e9) * np.exp(self._normal())
        return [money.round(2), 0.05 + 0.01 * self._normal()]

    def timestamps(self):
        """From seconds to nanoseconds; perhaps with the end and the length of each event."""
        unit, span = 1000.0 ** self.rng.integers(4), log_uniform(self.rng, 3600, 3e8)
        start = (1.7e9 + span * self.rng.random(self.m)).round()
        length = self.rng.exponential(600, self.m).round()
        return [unit * column for column in (start, start + length, length)][
            : self.rng.choice([1, 1, 2, 3])
        ]

    def dates(self):
        """As yyyymmdd."""
        days = self.rng.integers(0, self.rng.choice([3, 14]), self.m)
        return [20240102.0 + 2 * days]

    def coded(self):
        """With a number that stands for an unknown value."""
        column = 40 + 10 * self._normal()
        is_unknown = self.rng.random(self.m) < log_uniform(self.rng, 0.002, 0.2)
        column[is_unknown] = self.rng.choice([-1, -999, -99999, 99999999])
        return [column]

    def heavy_tail(self):
        if self.rng.random() < 0.5:
            return [self.rng.standard_t(1.5, self.m)]
        return [np.exp(2.5 * self._normal())]


KINDS = [name for name in vars(_Columns) if not name.startswith("_")]


def made_up(rng, m, n, kinds=KINDS):
    """An m × n table, and the kinds of column in it."""
    chosen = rng.choice(kinds, rng.integers(1, 7)).tolist()
    columns, shares = _Columns(rng, m), rng.dirichlet(np.ones(len(chosen)))
    due = list(chosen)
    if rng.random() < 0.5:  # A few odd columns among many of one plain kind.
        chosen, shares = [str(rng.choice(["measurements", "dummies"]))], [1.0]
    used = set()
    while len(columns.made) < n:
        used.add(kind := due.pop() if due else str(rng.choice(chosen, p=shares)))
        columns.made += getattr(columns, kind)()
    X = np.column_stack(columns.made[:n])[:, rng.permutation(n)]
    if rng.random() < 0.25:
        X = X[np.argsort(X[:, 0])]
    return X, sorted(used)


def categories(rng, most_values):
    """Hundreds of dummy columns beside a few of other kinds, as sparse matrices hold them."""
    n = round(log_uniform(rng, 60, 1300 if most_values > 1e6 and rng.random() < 0.05 else 150))
    m = round(n * log_uniform(rng, 0.2, 6))
    odd, kinds = made_up(rng, m, int(rng.integers(1, 7)))
    counts = np.maximum(rng.dirichlet(np.ones(rng.integers(1, 4))) * n, 2).astype(int)
    shares = [np.arange(1, count + 1) ** -rng.uniform(0, 1.2) for count in counts]
    dummies = [np.eye(len(p))[rng.choice(len(p), m, p=p / p.sum())] for p in shares]
    if rng.random() < 0.2:  # The start and end of something, in years.
        start = 2020 + rng.random(m)
        odd = np.column_stack([odd, start, start + rng.exponential(1e-6, m)])
    return np.hstack([*dummies, odd]), ["categories", *kinds]


@cache
def _encoded(name):
    """A real table as people prepare it: dummy columns, medians for blanks, times as numbers."""
    table = pd.read_csv(DATA / "tables" / f"{name}.csv")
    for column in {"pickup", "dropoff"} & set(table):
        table[column] = pd.to_datetime(table[column]).astype("int64")
    is_kept = [kind.kind in "biuf" or table[c].nunique() < 70 for c, kind in table.dtypes.items()]
    table = pd.get_dummies(table.loc[:, is_kept], dtype=float).astype(float)
    return table.fillna(table.median()).to_numpy()


def real(rng, most_values, least_rows):
    """Some rows of a real table, and its name; `None` where the reference data is absent."""
    name = str(rng.choice(REAL))
    if not (DATA / "tables" / f"{name}.csv").exists():
        return None
    X = _encoded(name)
    most = min(len(X), max(most_values // X.shape[1], least_rows + 5))
    m = round(log_uniform(rng, min(max(least_rows, 5), most), most))
    return X[rng.permutation(len(X))[:m] if rng.random() < 0.5 else slice(m)], [name]
