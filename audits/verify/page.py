"""The tables of a study's `table.md`, which is what most people read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from .expected import Sections
from .tally import Fields, Tally

PAGE = "table.md"
_CELL = re.compile(r"((?:\\.|[^|\\])*)\|")
_OUTCOMES = {True: "met", False: "NOT MET", None: "undecided"}


def check_page(text: str, expected: Sections, seeds: Sequence[int], tally: Tally, *, counted: bool) -> None:
    """Each figure and verdict that the page shows must be the recomputed one, to four digits. `counted` adds n."""
    for section, name, row in _entries(text):
        if (figure := expected[section].get(name)) is None:
            tally.fail(name, PAGE, "is shown, but the records give no such figure")
        else:
            shown = _as_shown(section, figure, seeds, student=not counted and "Student's" in text, counted=counted)
            tally.compare(name, PAGE, row, {column: cell for column, cell in shown.items() if column in row})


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
