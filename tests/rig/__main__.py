"""A long run of the rig: `python -m tests.rig [JUDGE ...] [--cases N] [--seed FIRST]`."""

import argparse
import os
import secrets
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from tests.backends import NAMES
from tests.rig.cases import Draw
from tests.rig.judges import JUDGES, judge


def outcome(arguments, seed):
    """The routes that one case took, and its failure if it has one."""
    names = arguments.judges or list(JUDGES)
    shares = np.array([JUDGES[name][1] for name in names])
    name = str(np.random.default_rng([seed, 1]).choice(names, p=shares / shares.sum()))
    draw = Draw(seed, arguments.most_values, arguments.backend)
    try:
        judge(name, draw)
    except Exception as error:
        report = traceback.format_exception(error, limit=None if arguments.cases == 1 else 0)
        return draw.routes, "".join(report)
    return draw.routes, None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rig", description=__doc__)
    parser.add_argument("judges", nargs="*", metavar="JUDGE", help=f"of {', '.join(JUDGES)}")
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=secrets.randbits(32), help="by default fresh")
    parser.add_argument("--most-values", type=int, default=3_000_000, help="in one table")
    parser.add_argument("--backend", choices=NAMES, default="numpy")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.cases)
    print(f"seeds {seeds[0]} to {seeds[-1]}", flush=True)

    routes, failures, start = Counter(), 0, time.perf_counter()
    with ProcessPoolExecutor(arguments.workers, get_context("spawn")) as pool:
        # Workers must find the function by its module's name, which `__main__` is not.
        from tests.rig.__main__ import outcome

        is_shared = min(arguments.workers, arguments.cases) > 1
        each = partial(pool.map, chunksize=10) if is_shared else map
        for its_routes, failure in each(partial(outcome, arguments), seeds):
            routes += its_routes
            if failure:
                failures += 1
                print(failure, flush=True)
    print("\n".join(f"{count:7,}  {route}" for route, count in sorted(routes.items())))
    print(f"{routes.total():,} fits in {time.perf_counter() - start:.0f} s")
    print(f"{len(seeds) - failures} passed, {failures} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
