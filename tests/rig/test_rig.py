"""A quick, fixed slice of the rig."""

import math

import pytest

from tests.rig.cases import Draw
from tests.rig.judges import JUDGES, judge


@pytest.mark.parametrize("name", JUDGES)
def test_awkward_tables(xp64, name):
    first, count = {"numpy": (0, 20), "strict": (1000, 3)}.get(xp64.name, (2000, 3))
    for seed in range(first, first + math.ceil(count * JUDGES[name][1])):
        judge(name, Draw(seed, 30_000, xp64.name))
