"""Finds the columns of a series that tell the time, and checks that its rows are one step apart."""

import math
import re
import warnings
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tensegra.errors import InputError

from ..csv_file import CsvFile, number

_TIME = re.compile("time|timestamp|date|datetime|step")
_UNIT = r"( ?[(\[].*[)\]]|[ _](s|ms|sec|seconds|min|minutes|h|hours|days|utc))?"
_PERHAPS_TIME = re.compile(
    rf"(t|time[ _]?(step|stamp)?|step|(year|quarter|month|week|day|hour|minute)s?|seconds){_UNIT}"
)
_DATE = re.compile(
    r"""\d+([-/])\w+\1\d | \d\d?\.\d\d?\.\d\d | \d{4}\.\d\d?\.\d | \d\d?:\d\d | \d{4}([-/]\d\d$|-?[qw]\d)
    | (\d\d?\ )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-.,\ ]+\d""",
    re.VERBOSE | re.IGNORECASE,
)
# Columns that are read together, and how.
_PARTS = {"year quarter": "{}Q{}", "year month": "{}-{}", "hour minute": "{}:{}"} | {
    f"{day} {hour}".strip(): f"{day_form} {hour_form}".strip()
    for day, day_form in {"date": "{}", "year month day": "{}-{}-{}"}.items()
    for hour, hour_form in {"": "", "time": "{}", "hour": "{}:00", "hour minute": "{}:{}"}.items()
}
# Each is a format for pandas, and whether the day comes first.
_DATE_FORMS = [*((form, False) for form in ("ISO8601", "%Y%m", "%G-W%V-%u", "%b-%y", "mixed")), ("mixed", True)]
# What pandas reads once it is spelt out: a week, a quarter, and a bare hour after a date.
_SPELLINGS = {r"^(\d{4}-W\d\d)$": r"\1-1", "Q[Qq]": "Q", r"^(\S*\d[-/.]\S+ \d\d?)$": r"\1:00"}
# How far a step may be from the usual one, as a share of it. Months differ in length, and loggers jitter.
_TOLERANCE = 0.25
_A_MONDAY = pd.Timestamp("1970-01-05", tz="UTC").as_unit("s")


def order_in_time(file: CsvFile, linked: Collection[str]) -> tuple[slice, set[str]]:
    """The slice that puts the rows oldest first, and the columns that are times. An edge names each of `linked`."""
    free = {name: file.cells[name] for name in file.cells.columns if name not in linked or _TIME.fullmatch(name)}
    if file.index is not None and _DATE.match(file.index.iloc[0]):
        free = {"": file.index} | free
    sure = [name for name in free if _DATE.match(free[name].iloc[0]) or _TIME.fullmatch(name)]
    perhaps = list(filter(_PERHAPS_TIME.fullmatch, free))
    clocks: dict[tuple[str, ...], list[str]] = {(name,): free[name].tolist() for name in sure}
    for parts, form in reversed(_PARTS.items()):
        if set(names := tuple(parts.split())) <= free.keys():
            clocks[names] = list(map(form.format, *(free[name] for name in names)))
    clocks |= {(name,): free[name].tolist() for name in perhaps}
    if clocks:
        # The finest: dates that repeat yield to a count of steps beside them.
        names = max(clocks, key=lambda names: len(set(clocks[names])))
        label = " and ".join(repr(name) if name else "the first column" for name in names)
        # Beside another clock, a `T` that rises and falls is a temperature.
        steps = {name: free[name].map(lambda cell: number(cell, ".")).diff() for name in perhaps}
        one_way = [name for name in perhaps if not steps[name].min() < 0 < steps[name].max()]
        return _order(file, label, clocks[names]), {*names, *sure, *one_way}
    if file.index is not None and _order(file, "the column of row numbers", file.index.tolist()).step == -1:
        raise InputError(
            f"{file.place(1)}: the row numbers count down, so either end may be the oldest; "
            "name their column time, or sort oldest first and remove it"
        )
    if file.index is None and file.empty_rows:
        raise InputError(
            f"{file.path}, line {file.empty_rows[0]}: the row is empty, and no column of times says whether a step is "
            "missing; fill in its values, or remove it"
        )
    return slice(None), set()


def _order(file: CsvFile, label: str, cells: list[str]) -> slice:
    """Only order and spacing matter, so 01/02/2024 is read in the way that makes the whole column even."""
    faults = []
    for times in _readings(pd.Series(cells, dtype=object)):
        steps = np.diff(times)
        sizes = np.abs(steps[np.abs(steps) > 0])
        usual = float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else math.inf
        steps /= -usual if (steps < 0).sum() > (steps > 0).sum() else usual
        unread, uneven = np.flatnonzero(np.isnan(times)), np.flatnonzero(~(np.abs(steps - 1) <= _TOLERANCE))
        if not len(uneven):
            return slice(None, None, -1 if times[-1] < times[0] else 1)
        # Rows out of order also look like gaps, so they are reported first.
        row = unread[0] if len(unread) else uneven[(steps[uneven] <= 0).argmax()] + 1
        faults.append((len(unread), len(uneven), int(row), steps[row - 1]))
    misfits, _, row, step = min(faults, key=lambda fault: fault[:2])

    if misfits:
        raise InputError(
            f"{file.place(row)}: a time must be a number or like 2024-01-31 09:30, but {label} is "
            f"{f'{cells[row]!r:.40}' if cells[row] else 'empty'}; give it one, or remove a row of units or totals"
        )
    cause = "; give each time one row, and sort oldest first"
    if step > 0:
        cause = f", a gap of {step:.3g} usual steps, so {'rows are missing' if step > 1 else 'the times are uneven'}. "
        cause += "Make the rows evenly spaced or, to take each row as one step, remove that column"
    pair = f"{label} goes from {cells[row - 1]!r:.40} to {cells[row]!r:.40}"
    raise InputError(f"{file.place(row)}: {pair}{cause}. If that column is a node, rename it")


def _readings(cells: "pd.Series[str]") -> Iterator[NDArray[np.float64]]:
    """Each way to read the column, with NaN for a cell that does not fit: numbers, dates, weekdays and durations."""
    for mark in ".,":
        yield np.array([number(cell, mark) for cell in cells])
    cells = cells.replace(regex=_SPELLINGS)
    for form, dayfirst in _DATE_FORMS:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(cells, format=form, dayfirst=dayfirst, utc=True, errors="coerce")
        yield (days := (dates.dt.as_unit("us") - _A_MONDAY).dt.total_seconds().to_numpy() / 86_400)
        if (days % 7 < 5).all():
            yield days - days // 7 * 2
    yield np.asarray(pd.to_timedelta(cells, errors="coerce").dt.total_seconds(), np.float64)
