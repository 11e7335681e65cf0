"""A CSV file as people and spreadsheets save it, read by pandas into named columns of text."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection
from itertools import pairwise, product
from pathlib import Path

import pandas as pd

from tensegra.documents import read_text
from tensegra.errors import InputError

MAX_BYTES, MAX_TITLE_LINES = 256 * 2**20, 100
_SEPARATORS = ",;\t| "
_BLANK = _SEPARATORS + '"\f\u00a0'
# What pandas and R call a column that had no name.
_UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)*|\.\.\.\d+")
_NOTES = re.compile(r"(note|comment|remark|description)s?")
# By the decimal mark. pandas's own `thousands` will not do, since it reads 1,5 as 15.
_THOUSANDS = {".": ", '’\u00a0\u202f", ",": ". '’\u00a0\u202f"}
_PLAIN = {mark: str.maketrans(f"{mark}−", ".-", group) for mark, group in _THOUSANDS.items()}
_NUMBER = {
    mark: re.compile(rf"[-+−]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, group in _THOUSANDS.items()
}


class CsvFile:
    """The header is the line that has the most of the `expected` names, and its separator is the file's.

    Attributes:
        cells: Indexed by line, with the names in lower case. Columns of notes are left out.
        index: A first column with no name, which is how pandas writes a frame's index.
        empty_rows: The lines between two rows that have separators and nothing else.
    """

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        content = unicodedata.normalize("NFC", read_text(path, MAX_BYTES))
        self.path, lines = path, dict(enumerate(content.split("\n"), 1))
        written = [line for line, text in lines.items() if text.strip(_BLANK) or text.count('"') % 2]
        header, self._separator, names = self._header({n: lines[n] for n in written[: MAX_TITLE_LINES + 1]}, expected)
        self.head, written = f"{path}, line {header}", written[written.index(header) :]
        self.empty_rows = [n for a, b in pairwise(written[1:]) for n in range(a + 1, b) if lines[n].strip()]
        text = "\n".join(lines[line].strip(" ").rstrip(self._separator + " ") for line in written)
        if len(written) * len(names) > 4 * len(text):  # pandas would fill them out, at any cost in memory.
            raise InputError(f"{self.head}: the header has {len(names):,} columns, but most rows have far fewer")
        try:
            table = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self._separator,
                header=None,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            long = re.search(r"line (\d+), saw (\d+)", str(error))
            if not long:
                raise InputError(f"{path}: a quotation mark is never closed ({str(error).strip()})") from None
            place = f"{path}, line {written[int(long[1]) - 1]}"
            raise InputError(f"{place}: the header has {len(names)} columns, but this row has {long[2]}") from None
        breaks = table.map(lambda cell: cell.count("\n")).sum(axis=1) if len(table) < len(written) else 0 * table.index
        table.index = pd.Index(written)[table.index + pd.Series(breaks).cumsum() - breaks]

        self.index: pd.Series[str] | None = None
        columns: dict[str, pd.Series[str]] = {}
        for position, name in enumerate(_names(table.iloc[0].tolist())):
            cells = table[position].iloc[1:].str.strip()
            numbered = name in ("index", "level_0") and name not in expected and cells.str.isdigit().all()
            if _UNNAMED.fullmatch(name) or (numbered and not columns):
                if cells.any() and columns:
                    raise InputError(f"{self.head}: column {position + 1} has no name")
                self.index = cells if cells.any() else self.index  # Each saving puts a new index before the last.
            elif name in columns:
                raise InputError(f"{self.head}: the column {name!r:.40} appears twice")
            elif name in expected or not _NOTES.fullmatch(name):
                columns[name] = cells
        self.cells = pd.DataFrame(columns, table.index[1:], dtype=object)

    def place(self, row: int) -> str:
        """The file and the line of a row, for a message."""
        return f"{self.path}, line {self.cells.index[row]}" if len(self.cells) else self.head

    def numbers(self, names: list[str]) -> pd.DataFrame:
        """These columns, read with the one decimal mark that fits them best."""
        cells, mark = self.cells[names], "."
        values = cells.map(number, mark=".")
        if self._separator == ";" or any("," in cell for cell in cells.to_numpy().flat):
            other = cells.map(number, mark=",")
            if other.count().sum() > values.count().sum():
                values, mark = other, ","
            elif other.notna().all(axis=None) and values.notna().all(axis=None):
                # Where a column's every cell has two readings, only its scale is in doubt, which has no effect.
                differs = (values != other) & ~((values != other) | (values == 0)).all()
                self._refuse(differs, "the mark in {cell} may be a decimal mark or set off thousands; write 1234.5")
                values = values.where(values.abs() <= other.abs(), other)
        self._refuse(values.isna(), f"{{name}} must be a finite number, such as -1{mark}5, but is {{cell}}")
        return values

    def _refuse(self, faults: pd.DataFrame, message: str) -> None:
        for row, column in zip(*faults.to_numpy().nonzero(), strict=True):
            cell = self.cells[name := faults.columns[column]].iloc[row]
            cause = message.format(name=f"{name!r:.40}", cell=f"{cell!r:.40}" if cell else "empty")
            raise InputError(f"{self.place(row)}: {cause}")

    def _header(self, lines: dict[int, str], expected: Collection[str]) -> tuple[int, str, list[str]]:
        """Its line, its separator and its names."""

        def names(line: int, separator: str) -> list[str]:
            start = lines[line][: csv.field_size_limit()].rstrip(separator + " ")
            return _names(next(csv.reader([start], delimiter=separator, skipinitialspace=True)))

        def merit(at: tuple[int, str]) -> tuple[int, bool, int, int]:
            found = set(names(*at)) - {""}
            return (
                len(found.intersection(expected)) * (len(found) > 1),
                at[1] != " " and len(found) > 1,
                -at[0],
                len(found),
            )

        if not lines:
            raise InputError(f"{self.path} is empty")
        header, separator = max(product(lines, _SEPARATORS), key=merit)
        widths = {line: sum(map(bool, names(line, separator))) for line in lines if line <= header}
        if above := [n for n in widths if n < header and widths[n] >= widths[header] and lines[n][0] != "#"]:
            raise InputError(f"{self.path}, line {above[0]}: this row is above the header, which is on line {header}")
        return header, separator, names(header, separator)


def number(cell: str, mark: str) -> float:
    """The value of a cell whose decimal mark is `mark`, or NaN."""
    value = float(cell.translate(_PLAIN[mark])) if _NUMBER[mark].fullmatch(cell) else math.nan
    return value if abs(value) < 1e100 else math.nan


def _names(header: list[str]) -> list[str]:
    """NumPy's `savetxt` writes its header as a comment."""
    return [name.strip().casefold().removeprefix("# " * (not column)) for column, name in enumerate(header)]
