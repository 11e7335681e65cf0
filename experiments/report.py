"""Everything that is derived from a study's records, written beside them."""

import json
from pathlib import Path
from typing import Any

from tensegra.errors import InputError
from tensegra.runs.files import write_atomically
from tensegra.runs.folder import FORMAT, SUMMARY

from .findings import summarise
from .gathering import PLAN, gather, held
from .pictures import draw
from .records import RECORDS, STUDY, read_records
from .tables import markdown, spreadsheets

TABLE = "table.md"


def report(folder: Path) -> tuple[str, Path, list[str]]:
    """Analyse a study's out, or a folder of its records. Gives the page, that folder, and the jobs with no result."""
    if (folder / PLAN).exists():
        with held(folder):
            gather(folder)
            page, summary = _analyse(folder / RECORDS)
            if summary["finished"]:  # In an out, a summary is the mark of a finished run.
                write_atomically(folder / SUMMARY, _as_json(summary))
        return page, folder / RECORDS, summary["unfinished"]
    if not (folder / STUDY).exists():
        raise InputError(f"{folder} is neither a study's out nor a folder of its records")
    page, summary = _analyse(folder)
    return page, folder, summary["unfinished"]


def _analyse(folder: Path) -> tuple[str, dict[str, Any]]:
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
