"""What a study reports in its summary, its CSV tables and its `table.md`, by the names and fields of `expected`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from tensegra.errors import InputError

from .expected import Sections, point_name
from .files import numbers, read_text, rows_of
from .schemas import Open, ReportedFigure, StudySummary
from .verification import Fields, Verification

OPTIONAL = ("minus", "judged_on", "met_student", "student_low", "student_high", "narrow")
"""Fields that not every study reports."""
SHEETS = {
    "endpoints": ("endpoint", "arm"),
    "contrasts": ("contrast", "baseline"),
    "targets": ("target",),
    "curves": ("curve", "line", "x"),
}
"""Each table's columns that name a figure."""
_PREFIXES = {"endpoints": "", "contrasts": "gain/", "targets": "target/"}
_TEXT = ("endpoint", "split", "metric", "minus", "better", "arm", "baseline", "judged_on")
PAGE = "table.md"
_CELL = re.compile(r"((?:\\.|[^|\\])*)\|")
_OUTCOMES = {True: "met", False: "NOT MET", None: "undecided"}


def in_summary(summary: StudySummary, seeds: Sequence[int]) -> Sections:
    def flat(entry: Open, figure: ReportedFigure | None, **more: Any) -> Fields:
        if figure is None:
            return dict(entry) | more
        found = dict(entry) | more | dict(figure)
        if len(figure.per_seed) == len(seeds):
            found |= {f"seed{seed}": value for seed, value in zip(seeds, figure.per_seed, strict=True)}
        if "student" in figure.model_fields_set:
            found |= {f"student_{end}": (figure.student or {}).get(end) for end in ("low", "high")}
        return found

    return {
        "endpoints": {
            f"{name}/{arm}": flat(endpoint, figure)
            for name, endpoint in summary.endpoints.items()
            for arm, figure in endpoint.arms.items()
        },
        "contrasts": {f"gain/{name}": flat(contrast, contrast.gain) for name, contrast in summary.contrasts.items()},
        "targets": {f"target/{name}": flat(target, target.figure) for name, target in summary.targets.items()},
        "gates": {f"gate/{name}": gate for name, gate in summary.gates.items()},
        "curves": {
            point_name(name, label, point.x): flat(point, point.figure, metric=curve.metric)
            for name, curve in summary.curves.items()
            for label, line in curve.lines.items()
            for point in line
        },
    }


def in_sheet(path: Path, section: str) -> dict[str, Fields]:
    naming = SHEETS[section]
    lines = rows_of(read_text(path), path, ())
    _, header = next(lines)
    if absent := [name for name in naming if name not in header]:
        raise InputError(f"{path} has no column {absent[0]}: its first line must be the header, with commas")
    found: dict[str, Fields] = {}
    for line, cells in lines:
        if len(cells) != len(header):
            raise InputError(f"{path}, line {line}: it has {len(cells)} cells, and the header has {len(header)}")
        row = dict(zip(header, map(_unguarded, cells), strict=True))
        if section == "curves":
            name = point_name(row["curve"], row["line"], *numbers([row["x"]], path, line))
        else:
            name = _PREFIXES[section] + "/".join(row[column] for column in naming)
        if name in found:
            raise InputError(f"{path}, line {line}: {name} is given twice")
        found[name] = _typed(row)
    return found


def _unguarded(cell: str) -> str:
    """Less the quote that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _typed(row: Mapping[str, str]) -> Fields:
    values: dict[str, Any] = {name: cell or None for name, cell in row.items()}
    for name in row.keys() - {*_TEXT}:
        values[name] = {"true": True, "false": False}.get(row[name].strip().lower(), values[name])
        with suppress(ValueError):
            values[name] = float(row[name])
    return values


def check_page(
    text: str, expected: Sections, seeds: Sequence[int], verification: Verification, *, counted: bool
) -> None:
    """Each figure and verdict that the page shows must be the recomputed one, to four digits. `counted` adds n."""
    for section, name, row in _entries(text):
        if (figure := expected[section].get(name)) is None:
            verification.fail(name, PAGE, "is shown, but the records give no such figure")
        else:
            shown = _as_shown(section, figure, seeds, student=not counted and "Student's" in text, counted=counted)
            verification.compare(name, PAGE, row, {column: cell for column, cell in shown.items() if column in row})


def _entries(text: str) -> Iterator[tuple[str, str, Mapping[str, str]]]:
    for is_table, lines in groupby(text.split("\n"), key=lambda line: line.startswith("|")):
        table = [[re.sub(r"\\(.)", r"\1", cell.strip()) for cell in _CELL.findall(line[1:])] for line in lines]
        for cells in filter(None, table[2:]) if is_table and table[0] else ():
            kind, row = table[0][0], dict(zip(table[0], cells, strict=False))
            if kind == "Arm":
                for title, cell in zip(table[0][1:], cells[1:], strict=False):
                    yield "endpoints", f"{title.removesuffix(' (lower is better)')}/{cells[0]}", {"figure": cell}
            elif kind == "Contrast":
                yield "contrasts", f"gain/{cells[0]}/{row.get('Baseline')}", row
            elif kind in ("Target", "Gate"):
                yield f"{kind.lower()}s", f"{kind.lower()}/{cells[0]}", row


def _as_shown(section: str, figure: Fields, seeds: Sequence[int], *, student: bool, counted: bool) -> dict[str, str]:
    """By column. A page that does not know Student's interval has none of the marks that follow from it."""

    def digits(name: str) -> str:
        return "none" if figure[name] is None else f"{figure[name].value + 0.0:.4g}"

    outcome = _OUTCOMES[figure.get("met")]
    outcome += ", but not under Student's" * bool(student and figure.get("met") and figure.get("met_student") is False)
    if section == "gates":
        return {"Verdict": outcome, "Missed": ", ".join(figure["missed"])}
    bounds = [name for name in ("at_least", "above", "at_most") if figure.get(name) is not None]
    verdict = " and ".join(f"{name.replace('_', ' ')} {figure[name]:g}" for name in bounds) + f": {outcome}"
    verdict = "estimate " * (figure.get("judged_on") == "estimate") + verdict if bounds else ""
    n = f"{figure['n']:,}" if figure["mean"] else ""
    interval = f"{digits('mean')} ({digits('low')} to {digits('high')}{f'; n = {n}' * counted})"
    interval += "†" * bool(student and figure["narrow"])
    return {
        **dict.fromkeys(("figure", "Gain"), interval if figure["mean"] else "no figure"),
        "Student's": f"{digits('student_low')} to {digits('student_high')}" if figure.get("student_low") else "",
        "n": n,
        "Per seed": ", ".join(digits(f"seed{seed}") for seed in seeds) if figure["mean"] else "",
        **dict.fromkeys(("Gate", "In every seed"), verdict),
        **{title: figure[title.lower()] for title in ("Endpoint", "Arm") if title.lower() in figure},
    }
