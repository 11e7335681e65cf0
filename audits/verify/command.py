"""The command line, and what it prints."""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensegra.errors import InputError

from .folders import verify
from .tally import Problem, Tally

_LISTED = 30


def command(arguments: Sequence[str]) -> int:
    """The exit status is 0 only if everything has finished and agrees."""
    parser = ArgumentParser(
        prog="tensegra verify",
        description="Compute every reported figure again from the raw records, and check the hashes.",
    )
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="a study, a run, or a folder of them")
    parser.add_argument(
        "--all", action="store_true", help=f"list every mismatch, and not just a folder's first {_LISTED}"
    )
    options = parser.parse_args(arguments)

    tallies: list[Tally] = []
    for root in options.folders:
        before = len(tallies)
        for folder, tally in verify(root.expanduser()):
            print(*map(_printable, _lines(folder, tally, None if options.all else _LISTED)), sep="\n", flush=True)
            tallies.append(tally)
        if len(tallies) == before:
            raise InputError(f"{root} holds no study, no sweep and no run")
    failed = sum(bool(tally.problems) for tally in tallies)
    unfinished = sum(bool(tally.unfinished) and not tally.problems for tally in tallies)
    if len(tallies) > 1:
        counts = f"{len(tallies) - failed - unfinished:,} verified, {failed:,} failed, {unfinished:,} unfinished"
        print(counts, file=sys.stderr if failed or unfinished else sys.stdout)
    return int(bool(failed or unfinished))


def _printable(line: str) -> str:
    """A name from someone else's records must not start a line of its own, or steer the terminal."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in line)


def _lines(folder: Path, tally: Tally, most: int | None) -> Iterator[str]:
    subjects: dict[str, list[Problem]] = {}
    for problem in tally.problems:
        subjects.setdefault(problem.subject, []).append(problem)
    outcome = "FAILED" if subjects else "UNFINISHED" if tally.unfinished else "verified"
    checked = f": {len(tally.figures):,} figures and {tally.hashes:,} hashes checked" if tally.hashes else ""
    yield f"{outcome} {tally.kind} {folder}{checked}"
    for subject, (first, *_) in list(subjects.items())[:most]:
        files = ", ".join(dict.fromkeys(problem.file for problem in subjects[subject]))
        yield f"  {subject}: {first.message}" + (f" ({files})" if files else "")
    if most is not None and len(subjects) > most:
        yield f"  and {len(subjects) - most:,} more, which --all lists"
    yield from (f"  {line}" for line in ([f"unfinished: {tally.unfinished}"] if tally.unfinished else tally.notes))
