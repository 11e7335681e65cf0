"""Solving and playing a large, sparse POMDP, against the same work with dense products.

python benchmarks/sparse_models.py                       # a generated chase on a ring
python benchmarks/sparse_models.py TagAvoid.pomdp        # any file
python benchmarks/sparse_models.py FILE --no-dense       # the times alone, which any version of Tensegra can give

Solving is building `agent=active_inference`, and playing is `evaluate`. Each is timed once, in processor seconds.
The dense side still visits only the observations that can occur.
"""

import sys
import tempfile
import time
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from unittest.mock import patch

from harness import Row, console, prepare, show

from tensegra.agents.active_inference import ActiveInferenceConfig, active_inference
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.intervals import interval
from tensegra.rollout import Episodes, evaluate


def chase(places):
    """A hunter on a ring knows its own place, and sees its wandering prey only where they meet."""
    lines = [f"discount: 0.95 states: {places**2} actions: left right catch observations: {places + 1} R: *:*:*:* -1"]
    for state in range(places**2):
        hunter, prey = divmod(state, places)
        lines += [f"O: * : {state} : {places if hunter == prey else hunter} 1"]
        lines += [f"R: catch : {state} : * : * {10 if hunter == prey else -10}"]
        for action, step in (("left", -1), ("right", 1), ("catch", 0)):
            escape = places // 2 if action == "catch" and hunter == prey else 0
            for drift, chance in ((-1, 0.2), (0, 0.6), (1, 0.2)):
                after = (hunter + step) % places * places + (prey + drift + escape) % places
                lines += [f"T: {action} : {state} : {after} {chance}"]
    return "\n".join(lines)


def measure(label, file, episodes, leaves="public"):
    """Seconds to solve and to play, and the mean return."""
    env, start = PomdpEnv(PomdpConfig(file=str(file))), time.process_time()
    agent = active_inference(env, ActiveInferenceConfig(leaves=leaves))
    solved = time.process_time()
    returns = interval(evaluate(env, agent, Episodes.range(episodes))["discounted_return"])
    solving, playing = solved - start, time.process_time() - solved
    console.print(
        f"{label}: {solving:.1f} s to solve, {playing:.1f} s for {episodes:,} episodes, "
        f"return {returns.mean:.2f} ({returns.low:.2f} to {returns.high:.2f})"
    )
    return solving, playing, returns.mean


def main():
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--no-dense", action="store_true")
    options = parser.parse_args()
    prepare()
    with tempfile.TemporaryDirectory() as folder:
        if (file := options.file) is None:
            (file := Path(folder, "chase.pomdp")).write_text(chase(30))
        solving, playing, earned = measure("Point-based leaves", file, options.episodes)
        if options.no_dense:
            return 0
        _, playing_qmdp, _ = measure("Fully observed leaves", file, options.episodes, "fully_observed")
        with patch("tensegra.inference.sparse.MAX_DENSITY", 0):
            dense = measure("Point-based leaves, dense", file, options.episodes)
    return show(
        [
            Row("Solving, speed against dense products", dense[0] / solving, at_least=1),
            Row("Playing, speed against dense products", dense[1] / playing, at_least=1),
            Row("Return, less that with dense products", earned - dense[2], "{:+.2f}", at_least=-0.3),
            Row(
                "Playing with fully observed leaves, time against point-based ones", playing_qmdp / playing, at_most=1.5
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
