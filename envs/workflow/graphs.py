"""A workflow's graph and run times, checked; and the generator of random ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from random import Random

import numpy as np
from numpy.typing import NDArray

from tensegra import InputError

MAX_SLOTS, MAX_EDGES = 100_000, 1_000_000


@dataclass(frozen=True, eq=False)
class Workflow:
    """A workflow's dependency graph and run times. Build one with `of`.

    Its nodes, called slots, are the requirements (the external inputs) and then the steps, in topological order.
    """

    names: tuple[str, ...]
    requirements: int
    edges: NDArray[np.int64]
    """`[edge, 2]`: the reader and what it reads, sorted by reader."""
    seconds: NDArray[np.float64]
    level: NDArray[np.int64]
    """0 for a requirement; for a step, one more than the highest that it reads."""

    @classmethod
    def of(
        cls,
        parents: Mapping[str, Sequence[str]],
        requirements: Mapping[str, Sequence[str]],
        seconds: Mapping[str, float],
    ) -> "Workflow":
        """Build a workflow from each step's parent steps, requirements and run time. Their order has no effect."""
        _check(parents, seconds)
        parents = {step: sorted(set(parents[step])) for step in sorted(parents)}
        steps = _in_order(parents)
        needed = sorted({name for step in steps for name in requirements.get(step, ())})
        if len(needed) + len(steps) > MAX_SLOTS:
            raise InputError(f"there are {len(needed) + len(steps):,} tasks and inputs; the limit is {MAX_SLOTS:,}")
        requirement_slot = {name: slot for slot, name in enumerate(needed)}
        step_slot = {name: slot for slot, name in enumerate(steps, len(needed))}
        readers, read, level = [], [], [0] * len(needed)
        for step, slot in step_slot.items():
            reads = sorted(set(map(requirement_slot.__getitem__, requirements.get(step, ()))))
            reads += map(step_slot.__getitem__, parents[step])
            readers += [slot] * len(reads)
            read += reads
            level.append(1 + max(map(level.__getitem__, reads)) if reads else 1)
        if len(read) > MAX_EDGES:
            raise InputError(f"there are {len(read):,} dependencies; the limit is {MAX_EDGES:,}")
        times = np.array([0.0] * len(needed) + [seconds[step] for step in steps])
        return cls((*needed, *steps), len(needed), np.array([readers, read], np.int64).T, times, np.array(level))


def _in_order(parents: Mapping[str, Sequence[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = error.args[1]
        shown = " -> ".join(cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[-1]])
        raise InputError(f"task {cycle[0]!r} is on a cycle: {shown}") from None


def _check(parents: Mapping[str, Sequence[str]], seconds: Mapping[str, float]) -> None:
    if not parents:
        raise InputError("the workflow has no tasks")
    for step, reads in parents.items():
        for parent in reads:
            if parent not in parents:
                raise InputError(f"task {step!r} has the unknown parent {parent!r}")
        if step not in seconds:
            raise InputError(f"task {step!r} has no run time")
        if not 0 <= seconds[step] < math.inf:
            raise InputError(f"task {step!r} has the run time {seconds[step]}; it must be finite and not negative")


@lru_cache(maxsize=512)  # Counterfactual branches replay the same episodes.
def generate(seed: int, steps: tuple[int, int], depth: tuple[int, int], spread: float) -> Workflow:
    """Draw a workflow in layers of random widths. Some share a few requirements widely, and others have many."""
    random = Random(seed)
    count = random.randint(*steps)
    starts = _layers(random, count, depth)
    return _wired(random, starts, random.randint(1, max(1, count // 2)), spread, joining=0.1, reads=(1, 1, 2, 3))


@lru_cache(maxsize=512)
def generate_extreme(seed: int, steps: int, depth: int) -> Workflow:
    """Draw a workflow of at most this size, with what only large ones have: great fan-in, and costs far apart."""
    random = Random(seed)
    count = random.randint(1, steps) if random.random() < 0.25 else steps
    starts = _layers(random, count, (1, depth))
    inputs, spread = random.randint(1, max(1, steps + steps // 2 - count)), random.uniform(0, 3)
    return _wired(random, starts, inputs, spread, joining=random.random() ** 2, reads=(1, 1, 2, 3, inputs))


def _layers(random: Random, count: int, depth: tuple[int, int]) -> list[int]:
    """The first step of each layer, and then the count."""
    return [0, *sorted(random.sample(range(1, count), min(random.randint(*depth), count) - 1)), count]


def _wired(
    random: Random, starts: list[int], given: int, spread: float, joining: float, reads: tuple[int, ...]
) -> Workflow:
    """With the chance `joining`, a step reads the whole last layer. One of `reads` says how many inputs it draws."""
    names = [f"step {index + 1}" for index in range(starts[-1])]
    inputs = [f"input {index + 1}" for index in range(given)]
    reading = random.uniform(0.1, 0.7)
    parents, requirements = {}, {}
    for layer in range(len(starts) - 1):
        first = starts[layer]
        earlier, last = names[:first], names[starts[layer - 1] : first] if layer else []
        for name in names[first : starts[layer + 1]]:
            joins = random.random() < joining
            parents[name] = last[:32] if joins or not last else [random.choice(last)]
            if layer and (more := random.choice((0, 0, 1, 2))):
                parents[name] += random.choices(earlier, k=more)
            needs = not layer or random.random() < reading
            requirements[name] = random.choices(inputs, k=random.choice(reads)) if needs else []
    return Workflow.of(parents, requirements, {name: random.lognormvariate(0, spread) for name in names})
