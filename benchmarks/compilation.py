"""What `compile=true` gains on each agent, with torch's default backend, and how long compiling takes.

    python benchmarks/compilation.py [--device cuda] [AGENT...]

The work is one imitation update of 32 programs, with the agent's default settings and its untrained weights. The cache
of compiled code starts empty, so the first agent also pays for the compiler's own start, and a later one may find
its graphs there. Run each alone for its own figure. On the CPU, compiling is counted in processor time, with that of
the C++ compiler. It takes minutes, so `make bench` leaves it out.
"""

import os
import sys
import time
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator
from copy import deepcopy
from tempfile import TemporaryDirectory

import torch
from harness import Row, children_seconds, clock_for, prepare, race, seconds_of, show

from tensegra.agents import GRUAgent, TransformerAgent, WorkspaceAgent
from tensegra.agents.active_inference import active_inference
from tensegra.devices import select_device
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Episodes, Split
from tensegra.runs import accelerate
from tensegra.training import Imitation

AGENTS = {
    "workspace": lambda env: WorkspaceAgent(env.spec),
    "gru": lambda env: GRUAgent(env.spec),
    "transformer": lambda env: TransformerAgent(env.spec),
    "active_inference": active_inference,
}


def updater(env, agent, episodes=32):
    """The same update each time, since no weight changes. The teacher acts, so rounding cannot lengthen an episode."""
    batch = Episodes.range(episodes, split=Split.TRAIN)
    return lambda: Imitation().update(env, agent, batch, None, 0.0, torch.Tensor.backward)


def with_children():
    return time.process_time() + children_seconds()


def compiled(names, device) -> Iterator[Row]:
    env = ProgramEnv(ProgramConfig(curriculum=0))
    with TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        if device.type == "cpu":  # A pool's workers would not be counted.
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        for name in names:
            plain = AGENTS[name](env).to(device).eval()  # With no noise, so that the two can be compared.
            accelerate(fast := deepcopy(plain), compile=True)
            torch.compiler.reset()
            works = {"plain": updater(env, plain), "compiled": updater(env, fast)}
            works["plain"]()
            first = seconds_of(works["compiled"], with_children if device.type == "cpu" else time.perf_counter)
            gradients = ([w.grad for w in agent.parameters() if w.grad is not None] for agent in (fast, plain))
            torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-2)
            times = race(works, 2.0, clock=clock_for(device))
            yield Row(f"compile=true, {name}: speed of an update", times.ratio("plain", "compiled"))
            yield Row(f"compile=true, {name}: time to compile", first - times["compiled"], "{:.0f} s")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=", ".join(AGENTS))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.agents) - set(AGENTS):
        parser.error(f"there is no agent {min(unknown)}; choose from {', '.join(AGENTS)}")
    prepare()
    sys.exit(show(compiled(options.agents or AGENTS, select_device(options.device))))
