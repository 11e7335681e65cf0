"""A table as Markdown, CSV and LaTeX. In each, whatever a cell says stays text."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from tensegra.analysis.latex import tabular

Cell = str | float | None
_MARKUP = re.compile(r"[\\`*\[\]<>|#$~&!]|(?<![^\W_])_|_(?![^\W_])")
_FIGURES = re.compile(r"(?:[-+]?\d[\d.,e+-]*%?|to|none|no figure|no interval|n =|[ (),;])*")


@dataclass(frozen=True)
class Table:
    """A header and rows of text and numbers. `name` is the stem of its files."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    nested: int = 0
    """How many leading columns group the rows. The page and LaTeX say such a name once, at the top of its group."""

    def texts(self) -> list[list[str]]:
        """Each cell as text: the header, and then each row."""
        return [[plain(cell) if isinstance(cell, str) else number(cell) for cell in row] for row in self._all()]

    def numeric(self) -> list[bool]:
        """Which columns hold figures alone."""
        columns = zip(*self.texts(), strict=True)
        return [rank > 0 and all(map(_FIGURES.fullmatch, cells[1:])) for rank, cells in enumerate(columns)]

    def repeats(self) -> list[int]:
        """For the header and each row, how many of its leading cells only repeat the group of the row above."""
        pairs = zip(self.rows, self.rows[1:], strict=False)
        counts = [sum(row[: n + 1] == above[: n + 1] for n in range(self.nested)) for above, row in pairs]
        return [0, 0, *counts][: len(self.rows) + 1]

    def markdown(self) -> str:
        """As a Markdown table, padded so that it reads as well in a terminal."""
        header, *rows = (list(map(markdown_text, row)) for row in self.texts())
        return tabulate(rows, header, "github", disable_numparse=True)

    def csv(self) -> str:
        """As CSV, with numbers in full. Text that a spreadsheet would run as a formula gets a leading quote."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_spreadsheet_cell, row) for row in self._all())
        return text.getvalue()

    def latex(self) -> str:
        """A `tabular` for the booktabs package, no wider than an article's text."""
        comment = f"% {plain(self.caption)}\n" * bool(self.caption)
        return comment + tabular(self.texts(), self.numeric(), self.repeats())

    def _all(self) -> list[Sequence[Cell]]:
        return [self.header, *self.rows]


def plain(text: str) -> str:
    """Text on one line, with a mark in place of each character that cannot be printed."""
    text = " ".join(text.split())
    return text if text.isprintable() else "".join(sign if sign.isprintable() else "\ufffd" for sign in text)


def number(value: float | None) -> str:
    """A number as text: four digits, but a count in full."""
    if value is None or math.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def markdown_text(text: str) -> str:
    """Text on one line, escaped so that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", plain(text))


def _spreadsheet_cell(cell: Cell) -> Cell:
    if isinstance(cell, str):
        text = plain(cell)
        return f"'{text}" if text.startswith(tuple("=+-@")) else text
    return None if cell is None or math.isnan(cell) else cell
