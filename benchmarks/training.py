"""The speed of the main job, `tensegra train env=program agent=workspace`.

Run `python benchmarks/training.py` for updates a second, or add `--full` to time the whole command.
"""

import json
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import TENSEGRA, Row, children_seconds, peak_bytes, race, show

from tensegra.devices import configure_cpu
from tensegra.envs.program import ProgramEnv
from tensegra.rollout import Episodes, Split
from tensegra.runs import load_checkpoint
from tensegra.training import Imitation, TrainerConfig
from tensegra.training.optimiser import Optimiser

# The trained agent must stay as it is, or its episodes would grow longer and shorter while they are timed.
RATE = 1e-9


def updater(*, ragged):
    """One update as the last ones of training are, which are the slowest: full-sized programs, and no guide."""
    env, config = ProgramEnv(), TrainerConfig()
    env.ragged = ragged
    agent = load_checkpoint("builtin:program").agent(env).train()
    optimiser = Optimiser(agent, RATE, RATE, config.weight_decay, config.clip)
    starts = iter(range(env.config.curriculum, sys.maxsize, config.episodes))

    def update():
        episodes = Episodes.range(config.episodes, split=Split.TRAIN, start=next(starts))
        Imitation().update(env, agent, episodes, None, 1.0, optimiser.descend)

    return update


def headline() -> Iterator[Row]:
    configure_cpu(1)
    ours = updater(ragged=True)
    times = race({"ours": ours, "whole": updater(ragged=False)}, rounds=5)
    yield Row("Training on programs, updates", 1 / times["ours"], "{:.1f} a second", peak=peak_bytes(ours))
    yield Row("Training, over a batch that keeps its ended episodes", times.ratio("whole", "ours"))


def whole_command(seed) -> Iterator[Row]:
    """Start-up, selection and the closing evaluation included. Wall time means little on a busy machine."""
    with TemporaryDirectory() as folder:
        out = Path(folder, "run")
        command = [TENSEGRA, "train", "env=program", "agent=workspace"]
        start = time.perf_counter()
        subprocess.run([*command, f"seed={seed}", f"out={out}"], check=True, stdout=subprocess.DEVNULL)
        wall, used = time.perf_counter() - start, children_seconds()
        exact = json.loads((out / "summary.json").read_text())["metrics"]["exact"]["mean"]
    yield Row("The whole training, exact on held-out programs", exact, "{:.1%}", at_least=0.99)
    yield Row("The whole training, wall time", wall, "{:.0f} s", at_most=60)
    yield Row("The whole training, processor time", used, "{:.0f} s")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="time the whole training to 99%%")
    parser.add_argument("--seed", type=int, default=0, help="of that training")
    options = parser.parse_args()
    sys.exit(show(whole_command(options.seed) if options.full else headline()))
