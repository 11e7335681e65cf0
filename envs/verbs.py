"""The arguments of `tensegra run`. They are kept apart from the environment so that `--help` needs no torch."""

from argparse import ArgumentParser
from collections.abc import Sequence


def run(arguments: Sequence[str]) -> int:
    """Parse the arguments, then run the files."""
    parser = ArgumentParser("tensegra run", description="A trained agent executes your programs, exactly.")
    parser.add_argument("files", nargs="+", metavar="FILE", help="a program in the arithmetic subset of Python")
    parser.add_argument("--checkpoint", default="builtin:program", metavar="C", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print one line of JSON a file")
    parser.add_argument("--trace", action="store_true", help="show each microstep's proposals, verdicts and returns")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N; default: %(default)s")
    parser.add_argument("--trust-code", action="store_true", help="import unregistered code that the checkpoint names")
    options = parser.parse_intermixed_args(arguments)

    from .program.command import run_files

    return run_files(
        options.files,
        options.checkpoint,
        options.device,
        as_json=options.json,
        trace=options.trace,
        trust_code=options.trust_code,
    )
