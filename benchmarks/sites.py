"""What sites cost when nothing is attached to them, as a share of the rest of a rollout.

Run `python benchmarks/sites.py`. Two timings of one rollout differ by more than the limit, so the cost is not found as
a difference. Each use of a site is counted, and is priced by timing one such use between the microsteps of real
rollouts, where the caches are as cold as the agent leaves them. Noise then scales the figure, and is not added to it.
The cheapest agents are here because they hide the least.
"""

import sys
import time
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import cycle
from statistics import median
from unittest.mock import patch

import torch
from harness import Row, console, show

from tensegra import taps
from tensegra.agents.active_inference import active_inference
from tensegra.devices import configure_cpu
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.probe import Escalate, ProbeEnv
from tensegra.envs.program import ProgramEnv
from tensegra.envs.workflow import WorkflowEnv
from tensegra.rollout import Episodes, Site, Tap, rollout
from tensegra.rollout.agent import untouched
from tensegra.runs import load_checkpoint

LIMIT = 0.03
LAYER = torch.nn.ModuleDict({"tap": Tap()})


def loop_tests(interventions=(), modules=()):
    """What `rollout` does for sites at each microstep."""
    with nullcontext():
        return interventions or interventions or modules or interventions


USES = {
    "taps": lambda: LAYER.tap(None),
    "questions": lambda: LAYER.tap.open,
    "boundaries": lambda: untouched(Site.POLICY, None),
    "microsteps": loop_tests,
}
"""One use of each kind. Any call into `tensegra.taps` is a question, such as whether a tap is open."""


def counted(env, play):
    """How many uses of each kind one rollout makes."""
    counts = Counter()

    def profile(frame, event, _):
        code = frame.f_code
        if event == "call":
            counts["taps"] += code is Tap.forward.__code__ and isinstance(frame.f_locals["self"], Tap)
            counts["questions"] += code.co_filename == taps.__file__ != frame.f_back.f_code.co_filename
            counts["boundaries"] += code is untouched.__code__
            counts["microsteps"] += code is env.step.__code__

    sys.setprofile(profile)
    play()
    sys.setprofile(None)
    return counts


def timed(env, play, seconds):
    """The seconds of a rollout, and of a use of each kind. One use is timed at each microstep, in turn."""
    step, turns, prices, rollouts = env.step, cycle([*USES.items(), ("clock", lambda: None)]), defaultdict(list), []

    def sampling(state, action):
        kind, use = next(turns)
        start = time.perf_counter()
        use()
        prices[kind].append(time.perf_counter() - start)
        return step(state, action)

    with patch.object(env, "step", sampling):
        while sum(rollouts) < seconds or len(prices["clock"]) < 15:
            start = time.process_time()
            play()
            rollouts.append(time.process_time() - start)
    return median(rollouts), {kind: max(0, median(prices[kind]) - median(prices["clock"])) for kind in USES}


def overhead(env, agent, batch, seconds):
    """The share, and the counts."""
    play = partial(rollout, env, agent, Episodes.range(batch))
    play()
    counts, (whole, prices) = counted(env, play), timed(env, play, seconds)
    cost = sum(counts[kind] * prices[kind] for kind in USES)
    return cost / (whole - cost), counts


def headline(seconds=0.5, report=lambda line: None) -> Iterator[Row]:
    configure_cpu(1)
    torch.set_grad_enabled(False)
    program, workflow, probe, tiger = ProgramEnv(), WorkflowEnv(), ProbeEnv(), PomdpEnv(PomdpConfig(max_steps=20))
    subjects = {
        "program, workspace": (program, load_checkpoint("builtin:program").agent(program).eval()),
        "workflow, workspace": (workflow, load_checkpoint("builtin:workflow").agent(workflow).eval()),
        "tiger, active inference": (tiger, active_inference(tiger)),
        "probe, a scripted rule": (probe, Escalate()),
    }
    worst = 0.0
    report(f"{'':26}{'batch':>6}{'overhead':>10}" + "".join(f"{kind:>12}" for kind in USES))
    for name, (env, agent) in subjects.items():
        for batch in (1, 32):
            share, counts = overhead(env, agent, batch, seconds)
            worst = max(worst, share)
            report(f"{name:26}{batch:6}{share:10.2%}" + "".join(f"{counts[kind]:12}" for kind in USES))
    yield Row("Sites with nothing attached: overhead, worst of 8 settings", worst, "{:.1%}", at_most=LIMIT)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="of processor time, for each setting")
    sys.exit(show(headline(parser.parse_args().seconds, console.print)))
