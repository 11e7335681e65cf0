"""Every benchmark's headline rows in one table: `make bench`, or `python benchmarks/run.py [NAME...]` for some.

The exit status is 1 if a target is missed or a benchmark fails.
"""

import os
import sys
import time
import traceback
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

from harness import Row, prepare, show

BENCHMARKS = (
    "attention",
    "edges",
    "planning",
    "environments",
    "training",
    "scaling",
    "problems",
    "workflow",
    "pipeline",
    "sites",
    "attribution",
    "governor",
    "startup",
)


def rows_of(name: str) -> list[Row]:
    prepare()
    return list(import_module(name).headline())


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(BENCHMARKS)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    rows, failed = [], []
    for name in names:
        start = time.perf_counter()
        # A new process each, so that none inherits another's settings, heap or peak memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                rows += process.submit(rows_of, name).result()
            except Exception:
                traceback.print_exc()
                failed.append(name)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    missed = show(rows)
    if failed:
        print(f"Failed, and left out of the table: {', '.join(failed)}", file=sys.stderr)
    return int(bool(missed or failed))


if __name__ == "__main__":
    sys.exit(main())
