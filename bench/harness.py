"""Timing a job for xpml and for each peer at its best."""

import gc
import importlib.util
import math
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

Run = Callable[[], Any]
_FAR_BEHIND = 5


@dataclass(frozen=True)
class Setting:
    quick: bool = False
    on_gpu: bool = False
    alone: bool = False
    tiny: bool = False  # Only to see that the jobs run.

    def rows(self, full: int) -> int:
        if self.tiny:
            return min(full, 2000)
        return full // 10 if self.quick and full >= 20_000 else full


@dataclass(frozen=True)
class Peer:
    """One solver of one library. `attempts` go from its loosest setting to its tightest."""

    name: str
    module: str
    attempts: Iterable[Run]


@dataclass(frozen=True)
class Race:
    """`quality` scores any contender's result, lower being better.

    A contender must reach `target`, by default xpml's own quality plus 1e-6 of it. `limit` does
    only the work that no method can avoid.
    """

    ours: Run
    peers: list[Peer]
    data_bytes: int
    quality: Callable[[Any], float] | None = None
    target: float | None = None
    limit: Run | None = None
    remark: Callable[[], str] | None = None
    is_traceable: bool = True  # Whether its memory is in this process.


@dataclass(frozen=True)
class Job:
    """`prepare` makes the data and the race, or returns why it cannot.

    If the `peer_does_less`, the ratio is shown in brackets and is left out of the counts.
    """

    name: str
    prepare: Callable[[Setting], Race | str]
    floor: float | None = None
    on_gpu: bool = False
    section: str = "Fits"
    peer_does_less: bool = False


@dataclass
class Outcome:
    job: Job
    seconds: float = math.nan
    quality: float | None = None
    extra_bytes: int = 0
    data_bytes: int = 0
    limit_seconds: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    unfinished: set[str] = field(default_factory=set)  # Peers whose time is a lower bound.
    notes: list[str] = field(default_factory=list)


def measure(job: Job, setting: Setting) -> Outcome:
    race = job.prepare(setting)
    if isinstance(race, str):
        return Outcome(job, notes=[race])
    outcome = Outcome(job, data_bytes=race.data_bytes)
    outcome.extra_bytes, result = peak_bytes(race.ours, setting)  # This warms up, too.
    outcome.extra_bytes *= race.is_traceable
    outcome.quality = race.quality and race.quality(result)
    del result
    outcome.seconds = best_time(race.ours, setting)
    outcome.notes += [race.remark()] if race.remark else []
    outcome.limit_seconds = race.limit and best_time(race.limit, setting)
    target = race.target
    if outcome.quality is not None and target is None:
        target = outcome.quality + 1e-6 * abs(outcome.quality)
    if outcome.quality is not None and outcome.quality > target:
        outcome.notes.append("xpml misses the target")
    for peer in [] if setting.alone else race.peers:
        _enter(peer, race, target, setting, outcome)
    return outcome


def _enter(peer: Peer, race: Race, target: Any, setting: Setting, outcome: Outcome) -> None:
    """Time the peer's loosest attempt that reaches the target."""
    if importlib.util.find_spec(peer.module) is None:
        if f"{peer.module} absent" not in outcome.notes:
            outcome.notes.append(f"{peer.module} absent")
        return
    importlib.import_module(peer.module)
    skipped = 0
    _pause(setting)
    for attempt in peer.attempts:
        if (skipped := skipped - 1) >= 0:
            continue
        try:
            seconds, result = timed(attempt, setting)
        except Exception as error:
            outcome.notes.append(f"{peer.name} fails ({type(error).__name__})")
            return
        quality = race.quality and race.quality(result)
        fastest = min(outcome.peers.values(), default=math.inf)
        is_hopeless = seconds > 1.5 * fastest + 1  # The second allows for warming up.
        if quality is None or quality <= target:
            outcome.peers[peer.name] = (
                seconds if is_hopeless else best_time(attempt, setting, seconds)
            )
            if race.target is None and quality and quality < target - 2e-6 * abs(target):
                outcome.notes.append(f"{peer.name} is better: {quality:.7g}")
            return
        if is_hopeless:
            return
        if race.target is None:
            # A gap goes with the square of a tolerance, so each rung closes about a factor of 10.
            skipped = int(math.log10(max(quality / target - 1, 1e-6) / 1e-6) / 2)
        if seconds > _FAR_BEHIND * outcome.seconds + 0.5:  # Reaching the target takes longer yet.
            outcome.peers[peer.name] = seconds
            outcome.unfinished.add(peer.name)
            return
    outcome.notes.append(f"{peer.name} ends at {quality:.4g} after {seconds:.2g} s")


def timed(run: Run, setting: Setting) -> tuple[float, Any]:
    _finish(setting)
    start = time.perf_counter()
    result = run()
    _finish(setting)
    return time.perf_counter() - start, result


def best_time(run: Run, setting: Setting, best: float = math.inf) -> float:
    """The shortest of as many runs as fit the budget. `best` is the time of an earlier one."""
    gc.collect()
    _pause(setting)
    spent, count = best if 3 < best < math.inf else 0.0, 0
    budget = 1e-9 if setting.tiny else 0.2 if setting.quick else 1.0
    # Runs of a few milliseconds have settled well before that.
    while spent < budget and (count < 8 or spent < 0.15):
        seconds, _ = timed(run, setting)
        best, spent, count = min(best, seconds), spent + seconds, count + 1
    return best


def _pause(setting: Setting) -> None:
    """Another library's idle threads spin for a while, which can slow a call by half."""
    time.sleep(0.2 * (not setting.tiny))


def _finish(setting: Setting) -> None:
    if setting.on_gpu:
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()


def peak_bytes(run: Run, setting: Setting) -> tuple[int, Any]:
    """The most memory that `run` holds at once, on the GPU for a GPU job; and its result."""
    if not setting.on_gpu:
        tracemalloc.start()
        result = run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, result
    import cupy

    pool, peak = cupy.cuda.MemoryPool(), 0

    def allocate(size: int) -> Any:
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate):
        result = run()
    return peak, result
