"""A table as Markdown, CSV and LaTeX. In each, whatever a cell says stays text."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder
from tabulate import tabulate

Cell = str | float | None
_MARKUP = re.compile(r"[\\`*\[\]<>|#$~&!]|(?<![^\W_])_|_(?![^\W_])")
_FIGURES = re.compile(r"(?:[-+]?\d[\d.,e+-]*%?|to|none|no figure|no interval|n =|[ (),;])*")
# After the \\ that ends a row, the first three would be read as its argument. The default font lacks the next two.
_SIGNS = {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar", "`": r"\textasciigrave", "\ufffd": "?"}
_LATEX = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, str.maketrans(_SIGNS)), "defaults"],
    unknown_char_warning=False,
)
_WRAPPED = 40
"""Characters. LaTeX is told to wrap a column of text that is wider."""


@dataclass(frozen=True)
class Table:
    """A header and rows of text and numbers. `name` is the stem of its files."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""

    def texts(self) -> list[list[str]]:
        """Each cell as text: the header, and then each row."""
        return [[plain(cell) if isinstance(cell, str) else number(cell) for cell in row] for row in self._all()]

    def numeric(self) -> list[bool]:
        """Which columns hold figures alone."""
        columns = zip(*self.texts(), strict=True)
        return [rank > 0 and all(map(_FIGURES.fullmatch, cells[1:])) for rank, cells in enumerate(columns)]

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
        """A `tabular` for the booktabs package."""
        texts = self.texts()
        wide = [max(map(len, column)) > _WRAPPED for column in zip(*texts, strict=True)]
        wrapped = f"p{{{0.6 / max(1, sum(wide)):.2f}\\linewidth}}"
        columns = "".join(wrapped if w else "r" if n else "l" for w, n in zip(wide, self.numeric(), strict=True))
        header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in texts)
        lines = [f"% {plain(self.caption)}"] if self.caption else []
        lines += [f"\\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", ""])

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


def _latex_text(text: str) -> str:
    """Two hyphens would become a dash, and one before a number is a minus."""
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", _LATEX.unicode_to_latex(text)))


def _spreadsheet_cell(cell: Cell) -> Cell:
    if isinstance(cell, str):
        text = plain(cell)
        return f"'{text}" if text.startswith(tuple("=+-@")) else text
    return None if cell is None or math.isnan(cell) else cell
