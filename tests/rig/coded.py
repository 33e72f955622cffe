"""The other judges, on numbers beside categories that are held as level codes."""

from dataclasses import dataclass, fields
from itertools import pairwise

import numpy as np

from tests.rig import linear_models, penalties, tables, transformers
from tests.rig.cases import Case, Draw
from tests.routes import as_if
from xpml.backend import HOST, move, named_namespace
from xpml.backend.coded import CodedMatrix
from xpml.data.arrays import Table


def level_codes(rng, m):
    """A few categories: even or skewed, some nested in the one before, some less a level."""
    columns = []
    for _ in range(rng.integers(1, 5)):
        count = round(tables.log_uniform(rng, 2, max(min(m // 4, 40), 3)))
        codes = (count * rng.random(m) ** rng.choice([1, 3])).astype(int)
        columns.append(columns[-1] // 2 if columns and rng.random() < 0.3 else codes)
    return [np.unique(codes, return_inverse=True)[1] - (rng.random() < 0.3) for codes in columns]


@dataclass
class CodedCase(Case):
    sizes: list

    def stored(self, X):
        X, d = X.astype(self.xp.width), X.shape[1] - sum(self.sizes)
        ends = np.cumsum([0, *self.sizes])
        parts = (X[:, d + a : d + b] for a, b in pairwise(ends))
        codes = [
            np.where(p.any(axis=1), a + (p != 0) @ np.arange(p.shape[1]), ends[-1])
            for p, a in zip(parts, ends, strict=False)
        ]
        of_level = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)
        coded = CodedMatrix(
            HOST,
            X[:, :d].copy(),
            np.array(codes, np.int32).T.copy(),
            X[:, d:].max(axis=0),
            of_level,
        )
        return Table(move(coded, named_namespace("cupy")) if self.xp.name == "cupy" else coded)


class CodedDraw(Draw):
    def case(self, sources=None, least_rows=2, most_values=np.inf, **limits):
        rng = self.rng
        most_rows = max(min(self.most_values, most_values) // 60, least_rows + 40)
        m = round(tables.log_uniform(rng, max(least_rows, 30), most_rows))
        numbers, kinds = tables.made_up(rng, m, rng.integers(1, 9))
        codes = level_codes(rng, m)
        dummies = [column[:, None] == np.arange(column.max() + 1) for column in codes]
        X = np.hstack([numbers[:, : self.pick(0, 9, 9, 9, 9)], *dummies, np.ones((m, 0))])
        if not X.shape[1]:
            return self.case(sources, least_rows, most_values)
        sizes = [part.shape[1] for part in dummies]
        case = CodedCase(**vars(self.holding(X, kinds, ["sparse"])), sizes=sizes)
        self.facts.append(f"coded {case.sizes}")
        return case


def on_codes(draw):
    judge = draw.pick(
        *[linear_models.logistic] * 3,
        linear_models.linear,
        penalties.one_fit,
        penalties.search,
        transformers.pca,
    )
    coded = CodedDraw(**{field.name: getattr(draw, field.name) for field in fields(draw)})
    coded.rng = draw.rng
    ways = draw.pick([], ["too broad to square"], ["too broad to square", "long"])
    draw.facts += [judge.__name__, *ways]
    with as_if(*ways):
        judge(coded)
