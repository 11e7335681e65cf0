"""A microstep's time and memory against a program's edges, at 160 and at 1,600 executed operations.

Run `python benchmarks/scaling.py` for every shape. `--exact N` also plays N whole programs of each shape at 1,600.

Each figure is a cost for each edge at 1,600 over the same at 160, so linear growth gives at most 1 and quadratic growth
10. The small programs are played ten to a batch: alone, their fixed costs would flatter the large ones. The first
microstep is left out. It matches each token with each entity, which takes quadratic time, once.
"""

import sys
import tracemalloc
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from harness import Row, console, peak_bytes, race, show

from tensegra.analysis import interval
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.program.config import SHAPES
from tensegra.rollout import Action, Context, Episodes, Observation, evaluate
from tensegra.runs import load_checkpoint
from tensegra.runs.devices import configure_cpu

BATCHES = {160: 10, 1600: 1}
MICROSTEPS = 14  # Enough for a tree of either size to reach its leaves, where nearly half of it commits at once.
LINEAR = 1.5
CONTEXT = Context(1, uniform=None, site=lambda name, value: value)


@dataclass
class Microstep:
    """One microstep of the shipped agent, which can be taken again and again."""

    env: ProgramEnv
    agent: torch.nn.Module
    state: object
    observation: Observation
    memory: object
    action: Action

    @classmethod
    def of(cls, agent, shape, size):
        """The one with the most commits, among the first few."""
        env = ProgramEnv(ProgramConfig(executed=size, shape=shape))
        state, memory, taken = env.reset(Episodes.range(BATCHES[size])), None, []
        for _ in range(MICROSTEPS):
            decision = agent.act(observation := env.observe(state), memory, CONTEXT)
            taken.append(cls(env, agent, state, observation, memory, decision.action))
            state, memory = env.step(state, decision.action).state, decision.memory
        return max(taken[1:], key=lambda microstep: int(microstep.action.commit.sum()))

    @property
    def edges(self):
        return int(self.observation.graph.weight.sum())

    def act(self):
        return self.agent.act(self.observation, self.memory, CONTEXT)

    def step(self):
        state = replace(self.state, store=replace(self.state.store))  # Without what it has cached.
        self.env.observe(self.env.step(state, self.action).state)


def growth(agent, shape):
    """For each part, the growth of its time and of its memory for each edge; and the large program's own costs."""
    small, large = (Microstep.of(agent, shape, size) for size in BATCHES)
    edges, figures = large.edges / small.edges, {}
    for part, work, measure in (("agent", Microstep.act, peak_bytes), ("environment", Microstep.step, array_bytes)):
        on_small, on_large = partial(work, small), partial(work, large)
        times, peak = race({"small": on_small, "large": on_large}, 0.25), measure(on_large)
        figures[part] = times.ratio("large", "small") / edges, peak / measure(on_small) / edges, times["large"], peak
    return figures


def array_bytes(work):
    """The environment allocates through NumPy as well as through torch."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak + peak_bytes(work)


@torch.no_grad()
def headline(report=lambda line: None) -> Iterator[Row]:
    configure_cpu(1)
    agent = load_checkpoint("builtin:program").agent()
    shapes = {shape: growth(agent, shape) for shape in SHAPES}
    for part in ("agent", "environment"):
        for shape, figures in shapes.items():
            time, memory, seconds, peak = figures[part]
            own = f"{1e3 * seconds:.2f} ms and {peak / 2**20:.1f} MiB at 1,600"
            report(f"{part}, {shape}: time {time:.2f}×, memory {memory:.2f}×; {own}")
        time, memory, _, peak = map(max, zip(*(figures[part] for figures in shapes.values()), strict=True))
        yield Row(f"The {part}'s time an edge, 1,600 operations over 160, worst shape", time, at_most=LINEAR)
        yield Row(f"The {part}'s memory an edge, the same", memory, at_most=LINEAR, peak=peak)


def exact(count, shapes, seed) -> Iterator[Row]:
    agent, results = load_checkpoint("builtin:program").agent(), []
    for shape in shapes:
        env = ProgramEnv(ProgramConfig(executed=1600, shape=shape))
        results.append(evaluate(env, agent, Episodes.range(count, seed=seed))["exact"])
        console.print(f"{shape}: {int(results[-1].sum())} of {count} exact")
    share = interval(torch.cat(results), proportion=True)
    name = f"Exact at 1,600 operations, of {share.n} ({share.low:.1%} to {share.high:.1%})"
    yield Row(name, share.mean, "{:.1%}", at_least=0.99)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--exact", type=int, default=0, metavar="N", help="whole programs of each shape to play")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES, help="of those programs")
    parser.add_argument("--seed", type=int, default=0, help="of those programs")
    options = parser.parse_args()
    rows = list(headline(console.print))
    sys.exit(show([*rows, *(exact(options.exact, options.shapes, options.seed) if options.exact else ())]))
