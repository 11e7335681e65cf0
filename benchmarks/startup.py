"""`tensegra --help` against importing torch, each in a new process. Run `python benchmarks/startup.py`."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from harness import TENSEGRA, Row, children_seconds, race, show

COMMANDS = {
    "help": [TENSEGRA, "--help"],
    "torch": [sys.executable, "-c", "import torch"],
}


def headline() -> Iterator[Row]:
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    times = race({name: partial(run, line) for name, line in COMMANDS.items()}, 0, rounds=3, clock=children_seconds)
    yield Row("tensegra --help: speed against importing torch", times.ratio("torch", "help"), at_least=5)


if __name__ == "__main__":
    sys.exit(show(headline()))
