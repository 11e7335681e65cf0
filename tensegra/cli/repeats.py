"""A repeated command must not mix results from before and after a change."""

import hashlib
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any

from tensegra.errors import InputError
from tensegra.runs.files import read_json
from tensegra.runs.folder import FORMAT, RUN
from tensegra.runs.identity import config_hash, identity
from tensegra.runs.manifest import Planned


def check_unchanged(out: Path, jobs: Mapping[str, Planned], known: Mapping[str, Planned]) -> None:
    """Raise if any of the jobs has already begun with other settings, source code or input files."""
    begun = [name for name in jobs if (out / name / RUN).exists()]
    source = identity("", {}, {})["source_hash"] if begun else None
    digest = cache(_digest)
    for name in begun:
        job, earlier, run = jobs[name], known.get(name, jobs[name]), read_json(out / name / RUN, FORMAT)
        if run["verb"] != job.verb or config_hash(earlier.settings) != config_hash(job.settings):
            raise InputError(f"{out / name} already holds another run (it differs in settings); choose another out")
        advice = f"since {out / name} began, so nothing was run; restore it, or choose another out"
        if run["source_hash"] != source:
            raise InputError(f"the source code has changed {advice}")
        for setting, recorded in run["inputs"].items():
            place: Any = reduce(lambda group, key: group.get(key) or {}, setting.split("."), run["config"])
            if isinstance(place, str) and digest(setting, place) != recorded:
                raise InputError(f"the input file {place} has changed {advice}")


def _digest(setting: str, place: str) -> str:
    if setting not in ("checkpoint", "init_from"):
        return hashlib.sha256(Path(place).expanduser().read_bytes()).hexdigest()
    from tensegra.runs.checkpoint import load_checkpoint

    return load_checkpoint(place).digest
