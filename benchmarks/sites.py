"""What sites cost when nothing is attached to them: `rollout` against the same loop and agent without any.

Run `python benchmarks/sites.py`. Whole episodes vary by more than the limit, so the two take turns on the same episodes
and weights, and each microstep is timed by itself. The overhead is the sum of the microsteps' median differences, over
the plain loop's time. As a control, the plain loop is compared with itself in the same way, which shows the noise.

The cheapest agents are here because they hide the least. An agent's own calls of `Context.site` are made on both sides.
Each is one call of a function that returns its argument.
"""

import gc
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count, permutations
from unittest.mock import patch

import numpy as np
import torch
from harness import Row, console, show

from tensegra.agents.active_inference import active_inference
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.probe import Escalate, ProbeEnv
from tensegra.envs.program import ProgramEnv
from tensegra.envs.workflow import WorkflowEnv
from tensegra.halting import MontyIsDone
from tensegra.rollout import Episodes, Tap, inner_sites, rollout
from tensegra.rollout.loop import _Halting, context_at, device_of
from tensegra.runs import load_checkpoint
from tensegra.runs.devices import configure_cpu

LIMIT = 0.03


class NoTap:
    open = False

    def __call__(self, value):
        return value


def untapped(agent):
    """A copy whose taps are no modules, and can never be open. It shares the weights, so that they lie alike."""
    weights = [*agent.parameters(), *agent.buffers()] if isinstance(agent, torch.nn.Module) else []
    agent = deepcopy(agent, {id(weight): weight for weight in weights})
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
        decision = agent.act(env.observe(state), memory, context_at(episodes, microstep, device, explore=False))
        stop = halt(decision).is_done
        transition = env.step(state, replace(decision.action, stop=stop, commit=decision.action.commit & live[:, None]))
        state, memory = transition.state, decision.memory
        totals["utility"] += transition.reward.where(live, 0)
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


def microstep_seconds(env, play):
    """The processor time from each of the environment's steps to the next, and before the first and after the last."""
    stamps, step = [], env.step

    def stamped(state, action):
        stamps.append(time.thread_time())
        return step(state, action)

    with patch.object(env, "step", stamped):
        stamps.append(time.thread_time())
        play()
        stamps.append(time.thread_time())
    return np.diff(stamps)


def overheads(env, agent, batch, seconds):
    """Of sites, and of nothing. The three take turns in every order, for about this long."""
    episodes = Episodes.range(batch)
    plays = [partial(plain, env, untapped(agent), episodes) for _ in range(2)]
    plays.append(partial(with_sites, env, agent, episodes))
    for play in plays[:2]:
        torch.testing.assert_close(play(), plays[2](), rtol=0, atol=0, equal_nan=True)
    times, deadline = [[] for _ in plays], time.thread_time() + seconds
    gc.freeze()  # A full collection of what was imported would land on one side or the other.
    while not times[0] or time.thread_time() < deadline:
        for order in permutations(range(len(plays))):
            for side in order:
                times[side].append(microstep_seconds(env, plays[side]))
    gc.unfreeze()
    base, control, sited = map(np.array, times)
    return [np.median(other - base, 0).sum() / np.median(base, 0).sum() for other in (sited, control)]


def headline(seconds=2.0, report=lambda line: None) -> Iterator[Row]:
    configure_cpu(1)
    torch.set_grad_enabled(False)
    program, workflow, probe, tiger = ProgramEnv(), WorkflowEnv(), ProbeEnv(), PomdpEnv(PomdpConfig(max_steps=20))
    subjects = {
        "program, workspace": (program, load_checkpoint("builtin:program").agent(program).eval()),
        "workflow, workspace": (workflow, load_checkpoint("builtin:workflow").agent(workflow).eval()),
        "tiger, active inference": (tiger, active_inference(tiger)),
        "probe, a scripted rule": (probe, Escalate()),
    }
    found = []
    report(f"{'':26}{'batch':>6}{'overhead':>10}{'control':>10}")
    for name, (env, agent) in subjects.items():
        for batch in (1, 32):
            found.append(overheads(env, agent, batch, seconds))
            report(f"{name:26}{batch:6}{found[-1][0]:+10.1%}{found[-1][1]:+10.1%}")
    overhead, noise = np.array(found).T
    yield Row("Sites with nothing attached: overhead, worst of 8 settings", overhead.max(), "{:+.1%}", at_most=LIMIT)
    yield Row("Its control, the plain loop against itself: furthest from 0", abs(noise).max(), "{:.1%}")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of processor time, for each setting")
    sys.exit(show(headline(parser.parse_args().seconds, console.print)))
