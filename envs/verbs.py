"""The arguments of `tensegra run`. They are kept apart from the environment so that `--help` needs no torch."""

from argparse import ArgumentParser
from collections.abc import Sequence


def run(arguments: Sequence[str]) -> int:
    """Parse the arguments, then run the files, or answer the questions."""
    parser = ArgumentParser("tensegra run", description="A trained agent solves your inputs, with exact arithmetic.")
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file with a program in the arithmetic subset of Python; for a checkpoint of env=words, a question",
    )
    parser.add_argument("--checkpoint", default="builtin:program", metavar="C", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print one line of JSON an input")
    parser.add_argument("--trace", action="store_true", help="show each microstep's proposals, verdicts and returns")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N; default: %(default)s")
    parser.add_argument("--trust-code", action="store_true", help="import unregistered code that the checkpoint names")
    parser.add_argument(
        "--no-resting", dest="resting", action="store_false", help="compute every row, as resting=false"
    )
    options = parser.parse_intermixed_args(arguments)

    from tensegra.devices import configure_cpu, select_device
    from tensegra.runs import load_checkpoint

    configure_cpu(threads=1)
    checkpoint, device = (
        load_checkpoint(options.checkpoint, trust_code=options.trust_code),
        select_device(options.device),
    )
    if checkpoint.settings.env.get("name") == "words":
        from .words.solving import run_questions

        return run_questions(options.inputs, checkpoint, device, as_json=options.json)

    from .program.command import run_files

    return run_files(
        options.inputs, checkpoint, device, as_json=options.json, trace=options.trace, resting=options.resting
    )
