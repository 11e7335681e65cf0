"""A table as people and spreadsheets save it, read into named columns."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tensegra.errors import InputError

MAX_BYTES, MAX_TITLE_LINES = 256 * 2**20, 100
_LARGEST = 1e100
_SEPARATORS = ",;\t| "
# What pandas and R call a column that had no name.
_UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)*|\.\.\.\d+")
_NOTES = re.compile(r"(note|comment|remark|description)s?")
# By the decimal mark. The other mark, a space or an apostrophe may set off thousands.
_THOUSANDS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
_NUMBER = {
    mark: re.compile(rf"[-+−]?(?=[{mark}]?\d)([1-9]\d{{0,2}}({group}\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, group in _THOUSANDS.items()
}


class Sheet:
    """The header is the line that has the most of the `expected` names, and its separator is the file's.

    Attributes:
        columns: The cells under each name, which is in lower case. Columns of notes are left out.
        index: The cells of a first column with no name, which is how pandas writes a frame's index. Often empty.
        empty_row: The first line between two rows that has separators and nothing else, or 0.
    """

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        self.path, self.empty_row = path, 0
        text = io.StringIO(_text(path), newline=None)
        header_line, self._separator = self._find_header(list(islice(text, MAX_TITLE_LINES + 1)), set(expected))
        self.head = f"{path}, line {header_line}"
        text.seek(0)
        rows = self._rows(text, header_line)
        _, header = next(rows)
        while header and not header[-1]:  # Spreadsheets save empty columns at the right.
            header.pop()
        self._lines: list[int] = []
        table: list[list[str]] = [[] for _ in header]
        empty_row = 0
        for line, cells in rows:
            if not any(cells):
                empty_row = empty_row or (line if self._lines and len(cells) > 1 else 0)
                continue
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: the header has {len(header)} columns, but this row has {len(cells)}: "
                    f"{self._separator.join(cells)!r:.60}"
                )
            self.empty_row = empty_row
            self._lines.append(line)
            for column, cell in zip(table, cells, strict=False):
                column.append(cell)

        names = _names(header)
        self.columns: dict[str, list[str]] = {}
        self.index: list[str] = []
        for position, (name, cells) in enumerate(zip(names, table, strict=True), 1):
            reset_index = name in ("index", "level_0") and not self.columns and all(map(str.isdigit, cells))
            if _UNNAMED.fullmatch(name) or (reset_index and name not in expected):
                if any(cells) and self.columns:
                    raise InputError(f"{self.head}: column {position} has no name")
                self.index = cells if any(cells) else self.index  # Each saving puts a new index before the last.
            elif name in self.columns:
                raise InputError(f"{self.head}: the column {name!r:.40} appears twice")
            elif name in expected or not _NOTES.fullmatch(name):
                self.columns[name] = cells

    def __len__(self) -> int:
        return len(self._lines)

    def place(self, row: int) -> str:
        """The file and the line of a row, for a message."""
        return f"{self.path}, line {self._lines[row]}" if self._lines else self.head

    def numbers(self, names: Sequence[str]) -> NDArray[np.float64]:
        """`[row, name]`. The columns share one decimal mark."""
        columns = [self.columns[name] for name in names]
        mark = self._decimal_mark(columns)
        values = np.stack([np.array([number(cell, mark) for cell in column]) for column in columns], axis=1)
        for row, column in np.argwhere(np.isnan(values))[:1]:
            cell = columns[column][row]
            raise InputError(
                f"{self.place(row)}: {names[column]!r:.40} must be a finite number, such as -1{mark}5, "
                f"but is {f'{cell!r:.40}' if cell else 'empty'}"
            )
        return values

    def _decimal_mark(self, columns: list[list[str]]) -> str:
        if self._separator != ";" and not any("," in cell for column in columns for cell in column):
            return "."
        misfits = {
            mark: sum(not pattern.fullmatch(cell) for column in columns for cell in column)
            for mark, pattern in _NUMBER.items()
        }
        if misfits["."] != misfits[","]:
            return min(misfits, key=misfits.__getitem__)
        # Every mark has three digits after it. If all of a column's cells have one, only its scale is in doubt.
        for column in columns:
            marked = [row for row, cell in enumerate(column) if number(cell, ".") != number(cell, ",")]
            if not misfits["."] and 0 < len(marked) < len(column):
                raise InputError(
                    f"{self.place(marked[0])}: the mark in {column[marked[0]]!r:.40} may be a decimal mark or set off "
                    "thousands; save the file with commas between columns, and numbers like 1234.5"
                )
        return "," if any("," in column[0] for column in columns if column) and self._separator != "," else "."

    def _find_header(self, lines: list[str], expected: set[str]) -> tuple[int, str]:
        def merit(line: int, separator: str) -> tuple[int, bool, int, int]:
            names = set(_names(cells := _split(lines[line - 1], separator)))
            return (
                len(names & expected) * (len(cells) > 1),
                separator != " " and len(names - {""}) > 1,
                -line,
                len(names),
            )

        written = [line for line, text in enumerate(lines, 1) if text.strip(_SEPARATORS + "\n")]
        if not written:
            raise InputError(f"{self.path} is empty")
        header, separator = max(((line, mark) for line in written for mark in _SEPARATORS), key=lambda at: merit(*at))
        widths = {line: sum(map(bool, _split(lines[line - 1], separator))) for line in written}
        for line in written[: written.index(header)]:
            if widths[line] >= widths[header] and not lines[line - 1].startswith("#"):
                raise InputError(f"{self.path}, line {line}: this row is above the header, which is on line {header}")
        return header, separator

    def _rows(self, text: io.StringIO, first: int) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row, from the line `first`."""
        reader = csv.reader(islice(text, first - 1, None), delimiter=self._separator, skipinitialspace=True)
        try:
            for cells in reader:
                yield first - 1 + reader.line_num, [cell.strip() for cell in cells]
        except csv.Error as error:
            raise InputError(f"{self.path}, line {first - 1 + reader.line_num}: {error}") from None


def number(cell: str, mark: str) -> float:
    """The value of a cell whose decimal mark is `mark`, or NaN."""
    if not _NUMBER[mark].fullmatch(cell):
        return math.nan
    try:
        value = float(cell if mark == "." else cell.replace(".", "").replace(",", "."))
    except ValueError:
        value = float(re.sub(_THOUSANDS[mark], "", cell).replace(",", ".").replace("−", "-"))
    return value if abs(value) < _LARGEST else math.nan


def _split(line: str, separator: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
    ]


def _names(header: list[str]) -> list[str]:
    """NumPy's `savetxt` writes its header as a comment."""
    return [name.casefold().removeprefix("# " * (not column)) for column, name in enumerate(header)]


def _text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return unicodedata.normalize("NFC", path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as CSV UTF-8") from None
