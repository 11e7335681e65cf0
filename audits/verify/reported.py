"""What a study says in its summary and its CSV tables, by the names and fields of `expected`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensegra.errors import InputError

from .expected import Sections, point_name
from .files import numbers, read_text, rows_of
from .schemas import Figure, Open, StudySummary
from .tally import Fields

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


def in_summary(summary: StudySummary, seeds: Sequence[int]) -> Sections:
    def flat(entry: Open, figure: Figure | None, **more: Any) -> Fields:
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
