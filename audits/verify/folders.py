"""Finding what there is to verify under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tensegra.errors import InputError

from . import records, runs, studies
from .files import read_json, shaped
from .schemas import Content, Manifest
from .tally import Tally

MANIFEST = ".sweep/manifest.json"
_FILLED_IN = ("checkpoint", "init_from")
"""Settings to which a run adds the revision."""


def verify(root: Path) -> Iterator[tuple[Path, Tally]]:
    """Each study, sweep and run at or under `root`. One that cannot be read does not hide the others."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    planned: dict[Path, Content] = {}
    for place, folders, files in os.walk(root, onerror=_raise):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        try:
            with np.errstate(all="ignore"):  # 0 / 0 is how a figure with nothing to count becomes NaN.
                tally = _verify(Path(place), set(files), planned)
        except (InputError, OSError) as error:
            tally = Tally("folder")
            tally.fail("unreadable", "", str(error))
        if tally is not None:
            if tally.kind != "sweep":
                folders.clear()
            yield Path(place), tally


def _raise(error: OSError) -> None:
    raise error


def _verify(folder: Path, files: set[str], planned: dict[Path, Content]) -> Tally | None:
    if studies.PLAN in files and (records.PROTOCOL in files or (folder / studies.RECORDS).exists()):
        return studies.verify_out(folder)
    if files & {records.STUDY, records.JOBS, records.EPISODES}:
        return studies.verify_records(folder)
    if runs.RUN in files or runs.SUMMARY in files:
        found = runs.verify_run(folder)
        config = dict(runs.settings_of(found.run.config))
        asked = runs.settings_of(runs.decisive(planned.get(folder, {})))
        settings = {name: value for name, value in asked if name in config and name not in _FILLED_IN}
        found.tally.compare("config", runs.RUN, config, settings, "the sweep's settings")
        return found.tally
    if not (folder / MANIFEST).exists():
        return None
    jobs = shaped(Manifest, read_json(folder / MANIFEST), folder / MANIFEST).jobs
    planned |= {folder / name: job.settings for name, job in jobs.items()}
    tally = Tally("sweep", notes=[f"it has {len(jobs):,} jobs"])
    if left := [name for name in jobs if not (folder / name / runs.SUMMARY).exists()]:
        tally.unfinished = f"{len(left):,} of {len(jobs):,} jobs have no result, such as {left[0]}"
    return tally
