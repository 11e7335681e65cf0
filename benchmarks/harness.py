"""What the benchmarks share: interleaved timing, peak memory, and the rows of the one table.

A benchmark is a script in this folder with two parts:

    def headline() -> Iterator[Row]:       # Its rows of `make bench`: few, and done in about 25 s.
        times = race({"ours": ours, "peer": peer})
        yield Row("Speed against the peer", times.ratio("peer", "ours"), at_least=2, peak=peak_bytes(ours))

    if __name__ == "__main__":             # Run alone, it may take options and print more.
        sys.exit(show(headline()))

`run.py` lists the scripts and calls each `headline` in a new process, on one torch thread and with torch's seed at 0.
A script that runs alone calls `prepare` for the same. Check that contenders agree before timing them.
"""

import gc
import math
import os
import resource
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Column, Table
from torch.autograd.profiler import profile

Work = Callable[[], object]
Clock = Callable[[], float]
TENSEGRA = Path(sys.executable).with_name("tensegra")
# A turn repeats its call until it lasts about this long, so that reading the clock does not count.
TURN_SECONDS = 0.004
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would announce every start and stop.
console = Console(width=130, highlight=False, markup=False)


@dataclass(frozen=True)
class Row:
    """One figure. With neither bound it has no target, and so no verdict."""

    name: str
    value: float
    form: str = "{:.2f}×"
    """How the value and its bound are written, such as `{:.1%}` or `{:.1f} a second`."""
    at_least: float | None = None
    at_most: float | None = None
    peak: int | None = None
    """Bytes that our side needs, from `peak_bytes` or `resident_bytes`."""
    baseline_peak: int | None = None

    @property
    def cells(self) -> tuple[str, str, str]:
        """The figure, the target and the verdict, as they are shown."""
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        target = ", ".join(f"{sign} {self.form.format(bound)}" for sign, bound in bounds if bound is not None)
        return self.form.format(self.value), target, target and ("met" if self.met else "MISSED")

    @property
    def met(self) -> bool:
        low = -math.inf if self.at_least is None else self.at_least
        return low <= self.value <= (math.inf if self.at_most is None else self.at_most)


@dataclass(frozen=True)
class Times:
    """Each contender's seconds a call, one figure a round."""

    rounds: dict[str, list[float]]

    def __getitem__(self, name: str) -> float:
        return statistics.median(self.rounds[name])

    def ratios(self, name: str, other: str) -> list[float]:
        return [above / below for above, below in zip(self.rounds[name], self.rounds[other], strict=True)]

    def ratio(self, name: str, other: str) -> float:
        """The time of `name` over that of `other`: the median of the rounds' ratios, from which drift cancels."""
        return statistics.median(self.ratios(name, other))


def prepare() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)


def one_core() -> None:
    """Keep every thread to one core, for libraries with no setting of their own. JAX sizes its pool at first use."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def clock_for(device: torch.device) -> Clock:
    """A GPU works behind the host, so its clock first waits for what has been queued, and gives wall time."""
    if device.type == "cpu":
        return time.process_time

    def synchronised() -> float:
        torch.accelerator.synchronize(device)
        return time.perf_counter()

    return synchronised


def children_seconds() -> float:
    """A clock: the CPU seconds of the processes that this one has started, and that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds_of(work: Work, clock: Clock = time.process_time, calls: int = 1) -> float:
    """Seconds a call. By default these are this process's CPU seconds, which other jobs hardly change."""
    start = clock()
    for _ in range(calls):
        work()
    return (clock() - start) / calls


def race(
    contenders: Mapping[str, Work], seconds: float = 0.5, *, rounds: int = 5, clock: Clock = time.process_time
) -> Times:
    """Warm each up, then let them take turns for at least `rounds` rounds and about `seconds` in all.

    The order reverses at every round. For work done in other processes, pass `clock=time.perf_counter`.
    """
    calls = {name: _calls_a_turn(work, clock) for name, work in contenders.items()}
    order, times = list(contenders), Times({name: [] for name in contenders})
    gc.freeze()  # A full collection of what was imported would land on one side or the other.
    deadline = clock() + seconds
    while len(times.rounds[order[0]]) < rounds or clock() < deadline:
        for name in order:
            times.rounds[name].append(seconds_of(contenders[name], clock, calls[name]))
        order.reverse()
    gc.unfreeze()
    return times


def _calls_a_turn(work: Work, clock: Clock) -> int:
    calls = 1
    # Work that takes a tenth of a second is warm after one call. Shorter work may have been slow only the first time.
    if seconds_of(work, clock) < 0.1:
        while calls * seconds_of(work, clock, calls) < TURN_SECONDS:
            calls *= 2
    return calls


def peak_bytes(work: Work) -> int:
    """The most that tensors made by one call hold at once, kernels' scratch space included."""
    with profile(profile_memory=True) as recording:
        work()
    changes = [event for event in recording.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate((event.nbytes() for event in sorted(changes, key=lambda e: e.start_ns())), initial=0))


def array_bytes(work: Work) -> int:
    """The most that NumPy arrays and Python objects made by one call hold at once."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def resident_bytes() -> int:
    """The most memory that this whole process has held so far, for work that is long or not made of tensors."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 2**10)


def mebibytes(size: int | None) -> str:
    return "" if size is None else f"{size / 2**20:,.{2 if size < 2**20 else 1}f}"


def show(rows: Iterable[Row]) -> int:
    """Print the table. Returns the exit status: 1 if a target is missed."""
    figures = (Column(heading, justify="right") for heading in ("Figure", "Peak MiB", "Baseline's", "Target"))
    table, missed = Table("Measure", *figures, "Verdict"), False
    for row in rows:
        figure, *verdict = row.cells
        table.add_row(row.name, figure, *map(mebibytes, (row.peak, row.baseline_peak)), *verdict)
        missed |= not row.met
    console.print(table)
    return int(missed)
