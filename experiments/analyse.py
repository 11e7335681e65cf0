"""Everything that is derived from a study's records, written beside them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensegra.errors import InputError
from tensegra.runs.files import read_json, write_atomically
from tensegra.runs.folder import FORMAT, SUMMARY

from .plots import draw
from .records import PLAN, RECORDS, STUDY, collect, locked, read_records, write_records
from .summary import summarise
from .tables import markdown, spreadsheets

TABLE = "table.md"


def analyse(folder: Path) -> tuple[str, Path, list[str]]:
    """Analyse a study's out, or a folder of its records. Gives the page, that folder, and the jobs with no result.

    What a study has reported under an earlier rule is never overwritten: it is judged again on the page alone.
    """
    if _bootstrapped(folder) is not None:
        summary = summarise(read_records(_records(folder)))
        return "\n".join([markdown(summary), *changed_verdicts(folder, summary)]), _records(folder), []
    if (folder / PLAN).exists():
        with locked(folder):
            write_records(folder / RECORDS, collect(folder))
            page, summary = _write_results(folder / RECORDS)
            if summary["finished"]:  # In an out, a summary is the mark of a finished run.
                write_atomically(folder / SUMMARY, _as_json(summary))
        return page, folder / RECORDS, summary["unfinished"]
    if not (folder / STUDY).exists():
        raise InputError(f"{folder} is neither a study's out nor a folder of its records")
    page, summary = _write_results(folder)
    return page, folder, summary["unfinished"]


def changed_verdicts(folder: Path, summary: Mapping[str, Any]) -> list[str]:
    """For a study whose files hold the verdicts of release 0.1's interval, which of them this summary changes."""
    if (stored := _bootstrapped(folder)) is None:
        return []
    changes = [
        f"The {kind} {name} was {'met' if was else 'not met'}, and is now {'met' if entry['met'] else 'not met'}."
        for kind in ("gate", "contrast")
        for name, entry in summary[f"{kind}s"].items()
        if (was := stored.get(f"{kind}s", {}).get(name, {}).get("met")) != entry["met"]
    ]
    origin = "This study was frozen with a bootstrap's interval, which its files keep. Here it is judged again."
    return [origin, *(changes or ["No verdict changes."])]


def _bootstrapped(folder: Path) -> dict[str, Any] | None:
    """The stored summary of a finished study, if release 0.1 wrote it."""
    path = _records(folder) / SUMMARY
    with suppress(InputError):  # One that is missing or damaged is written afresh.
        if "bootstrap" in (stored := read_json(path, FORMAT)) and stored.get("finished"):
            return stored
    return None


def _records(folder: Path) -> Path:
    return folder / RECORDS if (folder / PLAN).exists() else folder


def _write_results(folder: Path) -> tuple[str, dict[str, Any]]:
    records = read_records(folder)
    summary = summarise(records)
    page = markdown(summary)
    for name, text in {TABLE: page, **spreadsheets(summary)}.items():
        write_atomically(folder / name, text.encode())
    write_atomically(folder / SUMMARY, _as_json(summary))
    draw(folder, summary, records.jobs)
    return page, summary


def _as_json(summary: dict[str, Any]) -> bytes:
    """A line for each metric, endpoint or contrast. Indented all the way down, a large study's is twice the size."""
    sections = []
    for name, section in {"format": FORMAT, **summary}.items():
        text = json.dumps(section, allow_nan=False)
        if section and isinstance(section, dict):
            lines = (f"    {json.dumps({key: entry})[1:-1]}" for key, entry in section.items())
            text = "{\n" + ",\n".join(lines) + "\n  }"
        sections.append(f'  "{name}": {text}')
    return ("{\n" + ",\n".join(sections) + "\n}\n").encode()
