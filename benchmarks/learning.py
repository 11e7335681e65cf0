"""The processor time in which each problem of the studies `answers`, `listops` and `algorithms` is learned.

Run `python benchmarks/learning.py [NAME...] [--seed S] [--against COMMAND]`.

It times the study's own training command, with its start-up and its search. The agent then plays a sample of the
study's largest test, untimed, so that a quick training that learns less does not pass. `COMMAND` is the `tensegra` of
another installation, such as an earlier commit's. The two then train at the same time on one core, so that a drift in
the machine's speed reaches both. This one gets three tenths of the core, so at a ratio of 2.4 they end together.
"""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import TENSEGRA, Row, one_core, show

_NICENESS = 4
_GRAPHS = "env.nodes=1600 episodes=6"
# The settings of each training, and of its test.
PROBLEMS = {
    "programs": ("env=program", "env.executed=160 episodes=70"),
    "listops": ("env=listops", "env.arguments=15 episodes=100"),
    "bfs": ("env=algorithms env.algorithm=bfs", _GRAPHS),
    "dijkstra": ("env=algorithms env.algorithm=dijkstra", _GRAPHS),
    "prim": ("env=algorithms env.algorithm=prim agent.structure=local agent.width=16", _GRAPHS),
}


def run(command: Path, settings: str, out: Path, niceness: int = 0) -> float:
    """Its CPU seconds."""
    line = ["nice", "-n", str(niceness), command, *settings.split(), f"out={out}"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} {settings} failed:\n{errors}")
    return usage.ru_utime + usage.ru_stime


def rows(name: str, seed: int, against: Path | None) -> Iterator[Row]:
    training, test = PROBLEMS[name]
    training = f"train {training} algorithm=answers seed={seed} threads=1 split=selection episodes=8"
    with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        trained, tested = Path(folder, "trained"), Path(folder, "tested")
        theirs = against and pool.submit(run, against, training, Path(folder, "theirs"))
        ours = run(TENSEGRA, training, trained, _NICENESS if against else 0)
        yield Row(f"Learning {name}, processor time", ours, "{:.0f} s")
        if theirs:
            ratio = theirs.result() / ours
            yield Row(f"Learning {name}, speed against the other installation", ratio, at_least=2)
        run(TENSEGRA, f"eval checkpoint={trained} {test}", tested)
        success = json.loads((tested / "summary.json").read_text())["metrics"]["success"]["mean"]
        yield Row(f"Learning {name}, right with {test}", success, "{:.0%}", at_least=0.99)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROBLEMS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--against", type=Path, metavar="COMMAND")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROBLEMS):
        parser.error(f"there is no problem {', '.join(sorted(unknown))}; choose from {', '.join(PROBLEMS)}")
    one_core()
    sys.exit(show([row for name in options.names or PROBLEMS for row in rows(name, options.seed, options.against)]))
