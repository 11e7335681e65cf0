"""What sites cost when nothing is attached to them: `rollout` against the same loop and agent without any.

Run `python benchmarks/sites.py`. The two take turns on the same episodes, and each round gives one ratio.
The cheapest agents are here because they hide the least.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import median, quantiles

import torch
from harness import Row, console, race, show

from tensegra.agents.active_inference import active_inference
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.probe import Escalate, ProbeEnv
from tensegra.envs.program import ProgramEnv
from tensegra.envs.workflow import WorkflowEnv
from tensegra.halting import MontyIsDone
from tensegra.rollout import Context, Episodes, Tap, inner_sites, rollout
from tensegra.rollout.loop import _Halting, _uniform, device_of
from tensegra.runs import load_checkpoint
from tensegra.runs.devices import configure_cpu

LIMIT = 0.03


def no_site(name, value):
    return value


class NoTap:
    open = False

    def __call__(self, value):
        return value


def untapped(agent):
    """A copy whose taps are no modules, and can never be open."""
    agent = deepcopy(agent)
    for name, module in inner_sites(agent).items():
        if isinstance(module, Tap):
            path, _, child = name.rpartition(".")
            delattr(layer := agent.get_submodule(path), child)
            setattr(layer, child, NoTap())
    return agent


def plain(env, agent, episodes):
    """The loop's work on the CPU, with no moment, no microstep record and no look-up of an intervention."""
    halt, device = _Halting(MontyIsDone(), len(episodes), False), device_of(agent)
    state, memory, final = env.reset(episodes), None, {}
    live = torch.ones(len(episodes), dtype=torch.bool)
    totals = {name: torch.zeros(len(episodes), dtype=torch.double) for name in ("utility", "microsteps", "flops")}
    for microstep in count():
        context = Context(microstep, partial(_uniform, episodes, microstep, device), no_site)
        decision = agent.act(env.observe(state), memory, context)
        stop = halt(decision).is_done
        transition = env.step(state, replace(decision.action, stop=stop, commit=decision.action.commit & live[:, None]))
        state, memory = transition.state, decision.memory
        totals["utility"] += transition.reward * live
        totals["microsteps"] += live
        if decision.flops is not None:
            totals["flops"] += decision.flops * live
        ended = live & (transition.terminated | transition.truncated | stop)
        if ended.any():
            for name, figure in {**env.metrics(state), "truncated": ~transition.terminated}.items():
                final[name] = torch.where(ended, figure.double(), final.get(name, torch.nan))
            live = live & ~ended
        if not live.any():
            return final | totals


def with_sites(env, agent, episodes):
    return rollout(env, agent, episodes).metrics


def overheads(env, agent, batch, rounds):
    episodes = Episodes.range(batch)
    contenders = {
        "with_sites": partial(with_sites, env, agent, episodes),
        "plain": partial(plain, env, untapped(agent), episodes),
    }
    torch.testing.assert_close(contenders["with_sites"](), contenders["plain"](), rtol=0, atol=0, equal_nan=True)
    return [ratio - 1 for ratio in race(contenders, 1.0, rounds=rounds).ratios("with_sites", "plain")]


def headline(rounds=25, report=lambda line: None) -> Iterator[Row]:
    configure_cpu(1)
    torch.set_grad_enabled(False)
    program, workflow, probe, tiger = ProgramEnv(), WorkflowEnv(), ProbeEnv(), PomdpEnv(PomdpConfig(max_steps=20))
    subjects = {
        "program, workspace": (program, load_checkpoint("builtin:program").agent(program).eval()),
        "workflow, workspace": (workflow, load_checkpoint("builtin:workflow").agent(workflow).eval()),
        "tiger, active inference": (tiger, active_inference(tiger)),
        "probe, a scripted rule": (probe, Escalate()),
    }
    worst = -1.0
    report(f"{'':26}{'batch':>6}{'overhead':>10}  quartiles")
    for name, (env, agent) in subjects.items():
        for batch in (1, 32):
            low, _, high = quantiles(found := overheads(env, agent, batch, rounds))
            worst = max(worst, median(found))
            report(f"{name:26}{batch:6}{median(found):+10.1%}  {low:+.1%} to {high:+.1%}")
    yield Row("Sites with nothing attached: overhead, worst of 8 settings", worst, "{:+.1%}", at_most=LIMIT)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    sys.exit(show(headline(parser.parse_args().rounds, console.print)))
