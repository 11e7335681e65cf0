"""Everything that is derived from a study's records, written beside them."""

from pathlib import Path
from typing import Any

from tensegra.errors import InputError
from tensegra.runs.files import write_atomically, write_json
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
                write_json(folder / SUMMARY, FORMAT, summary)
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
    write_json(folder / SUMMARY, FORMAT, summary)
    draw(folder, summary, records.jobs)
    return page, summary
