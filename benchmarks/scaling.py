"""How the time of a program grows with its size: that of a whole chain, and that of a microstep of every row.

Run `python benchmarks/scaling.py` for both. Each option measures something else in their place.

A chain is played as `tensegra run` plays it, from its text to its answer, with the checkpoint already loaded. Ten times
the operations take ten times the microsteps, so a microstep of constant cost gives 10, and of linear cost up to 100.

A microstep's figure is a cost for each edge at 1,600 operations over the same at 160, so linear growth gives at most 1
and quadratic growth 10. No row rests. The small programs are played ten to a batch: alone, their fixed costs would
flatter the large ones. The first microstep, which grounds the tokens, is left out.
"""

import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from time import process_time

import torch
from harness import Row, array_bytes, console, peak_bytes, race, resident_bytes, seconds_of, show

from tensegra.analysis import interval
from tensegra.devices import configure_cpu
from tensegra.envs.algorithms import AlgorithmsConfig, AlgorithmsEnv
from tensegra.envs.algorithms.graphs import FAMILIES
from tensegra.envs.program import ProgramConfig, ProgramEnv, execute, parse
from tensegra.envs.program.config import SHAPES
from tensegra.rollout import Action, Context, Episodes, Observation, evaluate
from tensegra.runs import accelerate, load_checkpoint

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
    for part, work, measure in (("agent", Microstep.act, peak_bytes), ("environment", Microstep.step, all_bytes)):
        on_small, on_large = partial(work, small), partial(work, large)
        times, peak = race({"small": on_small, "large": on_large}, 0.25), measure(on_large)
        figures[part] = times.ratio("large", "small") / edges, peak / measure(on_small) / edges, times["large"], peak
    return figures


def all_bytes(work):
    """The environment allocates through NumPy as well as through torch."""
    return array_bytes(work) + peak_bytes(work)


@torch.no_grad()
def headline(report=lambda line: None) -> Iterator[Row]:
    configure_cpu(1)
    agent = load_checkpoint("builtin:program").agent()
    yield from chains(agent)
    shapes = {shape: growth(agent, shape) for shape in SHAPES}
    for part in ("agent", "environment"):
        for shape, figures in shapes.items():
            time, memory, seconds, peak = figures[part]
            own = f"{1e3 * seconds:.2f} ms and {peak / 2**20:.1f} MiB at 1,600"
            report(f"{part}, {shape}: time {time:.2f}×, memory {memory:.2f}×; {own}")
        time, memory, _, peak = map(max, zip(*(figures[part] for figures in shapes.values()), strict=True))
        yield Row(f"The {part}'s time an edge, 1,600 operations over 160, worst shape", time, at_most=LINEAR)
        yield Row(f"The {part}'s memory an edge, the same", memory, at_most=LINEAR, peak=peak)


def exact(agent, count, shapes, seed) -> Iterator[Row]:
    results = []
    for shape in shapes:
        env = ProgramEnv(ProgramConfig(executed=1600, shape=shape))
        results.append(evaluate(env, agent, Episodes.range(count, seed=seed))["exact"])
        console.print(f"{shape}: {int(results[-1].sum())} of {count} exact")
    share = interval(torch.cat(results), proportion=True)
    name = f"Exact at 1,600 operations, of {share.n} ({share.low:.1%} to {share.high:.1%})"
    yield Row(name, share.mean, "{:.1%}", at_least=0.99)


def chain(agent, operations, watch=lambda step: None):
    """The seconds that it takes to execute one chain, whose answer is checked."""
    terms = [(-1) ** line * (line % 7 + 1) for line in range(operations)]
    lines = (f"x{line + 1} = x{line} {'+' if term > 0 else '-'} {abs(term)}" for line, term in enumerate(terms))
    text, results = "\n".join(["x0 = 1", *lines, f"x{operations}"]), []
    seconds = seconds_of(lambda: results.append(execute(parse(text), agent, watch=watch)))
    assert (results[0].value, results[0].commits) == (1 + sum(terms), operations)
    return seconds


def chains(agent, operations=3000) -> Iterator[Row]:
    """The long chain pauses four times for the short one, so that a drift in the machine's speed cancels."""
    shorts, pauses = [], [eighth * operations // 4 for eighth in (1, 3, 5, 7)]

    def pause(step):
        if step.moment.microstep in pauses:
            shorts.append(chain(agent, 300))

    chain(agent, 10)
    long, short = chain(agent, operations, pause) - sum(shorts), sum(shorts) / len(shorts)
    allowed = 10 * LINEAR if operations == 3000 else None
    yield Row(f"A chain of {operations:,} operations over one of 300", long / short, "{:.1f}×", at_most=allowed)
    yield Row(f"That chain of {operations:,} (the one of 300 takes {short:.2f} s)", long, "{:.1f} s")


class Paired:
    """Acts as the agent does. A twin in which no row rests is shown the same, and keeps its own memory.

    If the two always commit alike, the twin alone would have played the same episode. They take turns to go first.
    """

    def __init__(self, agent):
        self.agents, self.sites, self.contract = (agent, deepcopy(agent)), agent.sites, agent.contract
        accelerate(self.agents[1], resting=False)
        self.seconds, self.microsteps, self.rested, self.differed = [0.0, 0.0], 0, 0, 0

    def act(self, observation, memory, context):
        decisions = {}
        for one in (0, 1)[:: (-1) ** context.microstep]:
            start = process_time()
            decisions[one] = self.agents[one].act(observation, memory and memory[one], context)
            self.seconds[one] += (process_time() - start) * bool(memory)  # The first is alike, and may compile.
        ours, dense = decisions[0], decisions[1]
        self.microsteps += 1
        self.rested += ours.memory.last is not None and ours.memory.last.window is not None
        self.differed += effects(ours) != effects(dense)
        return replace(ours, memory=(ours.memory, dense.memory))


def effects(decision):
    """What it commits, and whether it stops."""
    action, chosen = decision.action, decision.action.commit
    parts = chosen.nonzero(), action.operation[chosen], action.operands[chosen], decision.conclusions
    return [part if part is None else part.tolist() for part in parts]


def same(agent, envs, count, seed) -> Iterator[Row]:
    """Episodes of each environment, beside a twin in which no row rests. The speed is that of the agent alone."""
    agreed = []
    for name, env in envs.items():
        pairs, right = [Paired(agent) for _ in range(count)], 0
        for start, pair in enumerate(pairs):
            right += int(evaluate(env, pair, Episodes.range(1, seed=seed, start=start))["success"])
        agreed += (equal := [not pair.differed for pair in pairs])
        ours, dense = (sum(pair.seconds[one] for pair in pairs) for one in (0, 1))
        rested = sum(pair.rested for pair in pairs) / sum(pair.microsteps for pair in pairs)
        figures = f"{right} right, at {dense / ours:.2f}× the speed; rows rested in {rested:.0%} of the microsteps"
        console.print(f"{name}: {sum(equal)} of {count} the same, {figures}")
    name = f"Episodes with the same commits as when no row rests, of {len(agreed)}"
    yield Row(name, sum(agreed) / len(agreed), "{:.1%}", at_least=1)


def whole(agent, envs, seed) -> Iterator[Row]:
    """One episode of each environment. The time includes drawing the graph and scoring the result."""
    for name, env in envs.items():
        start, metrics = process_time(), evaluate(env, agent, Episodes.range(1, seed=seed))
        figures = f"{float(metrics['accuracy']):.3%} right in {int(metrics['microsteps']):,} microsteps"
        yield Row(f"{name}: {figures}", process_time() - start, "{:.1f} s", peak=resident_bytes())


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--chain", type=int, metavar="N", help="time a chain of this many operations")
    parser.add_argument("--exact", type=int, metavar="N", help="play whole programs of each shape at 1,600 operations")
    parser.add_argument("--same", type=int, metavar="N", help="play programs or graphs with rests and without")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES, help="of those programs")
    parser.add_argument("--graphs", metavar="CHECKPOINT", help="play large graphs with an agent of env=algorithms")
    parser.add_argument("--nodes", type=int, default=100_000, help="of those graphs")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES, help="of those graphs")
    parser.add_argument("--seed", type=int, default=0, help="of the programs and graphs")
    options, rows = parser.parse_args(), []
    configure_cpu(1)
    checkpoint = load_checkpoint(options.graphs or "builtin:program")
    if options.graphs:
        config = AlgorithmsConfig(checkpoint.settings.env["algorithm"], nodes=options.nodes)
        envs = {f"{f}, {config.nodes:,} nodes": AlgorithmsEnv(replace(config, family=f)) for f in options.families}
    else:  # Large enough for rows to rest.
        envs = {shape: ProgramEnv(ProgramConfig(executed=800, shape=shape)) for shape in options.shapes}
    agent = checkpoint.agent(next(iter(envs.values())))
    if options.same:
        rows += same(agent, envs, options.same, options.seed)
    elif options.graphs:
        rows += whole(agent, envs, options.seed)
    elif options.exact:
        rows += exact(agent, options.exact, options.shapes, options.seed)
    else:
        rows += chains(agent, options.chain) if options.chain else headline(console.print)
    sys.exit(show(rows))
