"""The command: it finds each study, sweep and run under a folder, and prints what verifying it found."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tensegra.errors import InputError

from . import records, runs, studies
from .files import read_json, shaped
from .schemas import Content, Manifest
from .verification import Mismatch, Verification

_LISTED = 30
MANIFEST = ".sweep/manifest.json"
_FILLED_IN = ("checkpoint", "init_from")
"""Settings to which a run adds the revision."""


def command(arguments: Sequence[str]) -> int:
    """Run `tensegra verify`. The exit status is 0 only if everything has finished and agrees."""
    parser = ArgumentParser(
        prog="tensegra verify",
        description="Compute every reported figure again from the raw records, and check the hashes.",
    )
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="a study, a run, or a folder of them")
    parser.add_argument(
        "--all", action="store_true", help=f"list every mismatch, and not just a folder's first {_LISTED}"
    )
    options = parser.parse_args(arguments)

    verifications: list[Verification] = []
    for root in options.folders:
        before = len(verifications)
        for folder, verification in verify(root.expanduser()):
            print(
                *map(_printable, _lines(folder, verification, None if options.all else _LISTED)), sep="\n", flush=True
            )
            verifications.append(verification)
        if len(verifications) == before:
            raise InputError(f"{root} holds no study, no sweep and no run")
    failed = sum(bool(verification.mismatches) for verification in verifications)
    unfinished = sum(bool(verification.unfinished) and not verification.mismatches for verification in verifications)
    if len(verifications) > 1:
        counts = f"{len(verifications) - failed - unfinished:,} verified, {failed:,} failed, {unfinished:,} unfinished"
        print(counts, file=sys.stderr if failed or unfinished else sys.stdout)
    return int(bool(failed or unfinished))


def _printable(line: str) -> str:
    """A name from someone else's records must not start a line of its own, or steer the terminal."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in line)


def _lines(folder: Path, verification: Verification, most: int | None) -> Iterator[str]:
    subjects: dict[str, list[Mismatch]] = {}
    for mismatch in verification.mismatches:
        subjects.setdefault(mismatch.subject, []).append(mismatch)
    outcome = "FAILED" if subjects else "UNFINISHED" if verification.unfinished else "verified"
    checked = (
        f": {len(verification.figures):,} figures and {verification.hashes:,} hashes checked"
        if verification.hashes
        else ""
    )
    yield f"{outcome} {verification.kind} {folder}{checked}"
    for subject, (first, *_) in list(subjects.items())[:most]:
        files = ", ".join(dict.fromkeys(mismatch.file for mismatch in subjects[subject]))
        yield f"  {subject}: {first.message}" + (f" ({files})" if files else "")
    if most is not None and len(subjects) > most:
        yield f"  and {len(subjects) - most:,} more, which --all lists"
    yield from (
        f"  {line}"
        for line in ([f"unfinished: {verification.unfinished}"] if verification.unfinished else verification.notes)
    )


def verify(root: Path) -> Iterator[tuple[Path, Verification]]:
    """Each study, sweep and run at or under `root`. One that cannot be read does not hide the others."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    planned: dict[Path, Content] = {}
    for place, folders, files in os.walk(root, onerror=_raise):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        try:
            with np.errstate(all="ignore"):  # 0 / 0 is how a figure with nothing to count becomes NaN.
                verification = _verify(Path(place), set(files), planned)
        except (InputError, OSError) as error:
            verification = Verification("folder")
            verification.fail("unreadable", "", str(error))
        if verification is not None:
            if verification.kind != "sweep":
                folders.clear()
            yield Path(place), verification


def _raise(error: OSError) -> None:
    raise error


def _verify(folder: Path, files: set[str], planned: dict[Path, Content]) -> Verification | None:
    if studies.PLAN in files and (records.PROTOCOL in files or (folder / studies.RECORDS).exists()):
        return studies.verify_out(folder)
    if files & {records.STUDY, records.JOBS, records.EPISODES}:
        return studies.verify_records(folder)
    if runs.RUN in files or runs.SUMMARY in files:
        found = runs.verify_run(folder)
        config = dict(runs.settings_of(found.run.config))
        asked = runs.settings_of(runs.decisive(planned.get(folder, {})))
        settings = {name: value for name, value in asked if name in config and name not in _FILLED_IN}
        found.verification.compare("config", runs.RUN, config, settings, "the sweep's settings")
        return found.verification
    if not (folder / MANIFEST).exists():
        return None
    jobs = shaped(Manifest, read_json(folder / MANIFEST), folder / MANIFEST).jobs
    planned |= {folder / name: job.settings for name, job in jobs.items()}
    verification = Verification("sweep", notes=[f"it has {len(jobs):,} jobs"])
    if left := [name for name in jobs if not (folder / name / runs.SUMMARY).exists()]:
        verification.unfinished = f"{len(left):,} of {len(jobs):,} jobs have no result, such as {left[0]}"
    return verification
