"""Finds the columns of a series that tell the time, and checks that its rows are one step apart."""

import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tensegra.errors import InputError

from .sheet import Sheet, number

_DAY, _HOUR = ("year", "month", "day"), ("hour", "minute")
_UNIT = r"( ?[(\[].*[)\]]|[ _](s|ms|sec|seconds|min|minutes|h|hours|days|utc))?"
_TIME = re.compile("time|timestamp|date|datetime|step")
_PERHAPS_TIME = re.compile(
    rf"(t|time[ _]?(step|stamp)?|step|(year|quarter|month|week|day|hour|minute)s?|seconds){_UNIT}"
)
_DATE = re.compile(
    r"""\d+([-/])\w+\1\d | \d\d?\.\d\d?\.\d\d | \d{4}\.\d\d?\.\d | \d\d?:\d\d | \d{4}([-/]\d\d$|-?[qw]\d)
    | (\d\d?\ )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-.,\ ]+\d""",
    re.VERBOSE | re.IGNORECASE,
)
# Each is a format for pandas, and whether the day comes first.
_DATE_FORMS = [*((form, False) for form in ("ISO8601", "%Y%m", "%G-W%V-%u", "%b-%y", "mixed")), ("mixed", True)]
# How far a step may be from the usual one, as a share of it. Months differ in length, and loggers jitter.
_TOLERANCE = 0.25
_A_MONDAY = np.datetime64("1970-01-05")

Moments = NDArray[np.float64]


def order_in_time(sheet: Sheet, linked: Collection[str]) -> tuple[slice, set[str]]:
    """The slice that puts the rows oldest first, and the columns that are times. An edge names each of `linked`."""
    free = {name: cells for name, cells in sheet.columns.items() if name not in linked or _TIME.fullmatch(name)}
    dated = [name for name, cells in free.items() if _DATE.match(cells[0])]
    named = [name for name in free if _TIME.fullmatch(name)]
    perhaps = [name for name in free if _PERHAPS_TIME.fullmatch(name)]
    day = ["date"] if "date" in free else [name for name in _DAY if name in free]
    hour = ["time"] if "time" in free else [name for name in _HOUR if name in free]

    clocks: dict[tuple[str, ...], list[str]] = {(name,): free[name] for name in (*dated, *named)}
    if sheet.index and _DATE.match(sheet.index[0]):
        clocks = {("",): sheet.index} | clocks
    if len(day) + len(hour) > 1:
        clocks[(*day, *hour)] = _joined([free[name] for name in day], [free[name] for name in hour])
    if {"year", "quarter"} <= free.keys():
        clocks["year", "quarter"] = [f"{y}Q{q[-1:]}" for y, q in zip(free["year"], free["quarter"], strict=True)]
    clocks |= {(name,): free[name] for name in perhaps}
    if clocks:
        # The finest: dates that repeat yield to a count of steps beside them.
        names = max(clocks, key=lambda names: len(set(clocks[names])))
        order = _order(
            " and ".join(repr(name) if name else "the first column" for name in names), clocks[names], sheet.place
        )
        # Beside another clock, a `T` that rises and falls is a temperature.
        return order, {*names, *dated, *named, *(name for name in perhaps if _runs_one_way(free[name]))}

    if sheet.index:
        order = _order("the column of row numbers", sheet.index, sheet.place)
        if order.step == -1:
            raise InputError(
                f"{sheet.place(1)}: the row numbers count down, so either end may be the oldest; "
                "name their column time, or sort oldest first and remove it"
            )
        return order, set()
    if sheet.empty_row:
        raise InputError(
            f"{sheet.path}, line {sheet.empty_row}: the row is empty, and no column of times says whether a step is "
            "missing; fill in its values, or remove it"
        )
    return slice(None), set()


def _joined(day: list[list[str]], hour: list[list[str]]) -> list[str]:
    """The parts of a date and of a time of day as one text a row."""
    columns = [["-".join(parts) for parts in zip(*day, strict=True)]] if day else []
    if hour:
        columns.append([re.sub(r"^\d\d?$", r"\g<0>:00", ":".join(parts)) for parts in zip(*hour, strict=True)])
    return [" ".join(parts) for parts in zip(*columns, strict=True)]


def _runs_one_way(cells: list[str]) -> bool:
    steps = np.diff([number(cell, ".") for cell in cells])
    return not ((steps > 0).any() and (steps < 0).any())


def _order(label: str, cells: list[str], place: Callable[[int], str]) -> slice:
    """Only order and spacing matter, so 01/02/2024 is read in the way that makes the whole column even."""
    faults = []
    for moments in _readings(cells):
        steps = _steps(moments)
        unread, uneven = np.flatnonzero(np.isnan(moments)), np.flatnonzero(~(np.abs(steps - 1) <= _TOLERANCE))
        if not len(uneven):
            return slice(None, None, -1 if moments[-1] < moments[0] else 1)
        # Rows out of order also look like gaps, so they are reported first.
        faults.append((len(unread), len(uneven), unread, uneven[(steps[uneven] <= 0).argmax()], steps))
    _, _, unread, before, steps = min(faults, key=lambda fault: fault[:2])

    if len(unread):
        row = int(unread[0])
        found = f"is {cells[row]!r:.40}" if cells[row] else "is empty"
        raise InputError(
            f"{place(row)}: a time must be a number or like 2024-01-31 09:30, but {label} {found}; "
            "give it one, or remove the row if it holds units or totals"
        )
    cure = "If that column is a node, rename it"
    row, step = int(before) + 1, steps[before]
    pair = f"{place(row)}: {label} goes from {cells[row - 1]!r:.40} to {cells[row]!r:.40}"
    if not step > 0:
        raise InputError(f"{pair}; give each time one row, and sort oldest first. {cure}")
    cause = "rows are missing" if step > 1 else "the times are uneven"
    raise InputError(
        f"{pair}, a gap of {step:.3g} usual steps, so {cause}. Make the rows evenly spaced or, "
        f"to take each row as one step, remove that column. {cure}"
    )


def _readings(cells: list[str]) -> Iterator[Moments]:
    """Each way to read the column, with NaN for a cell that does not fit: numbers, dates, and durations."""
    for mark in ".,":
        yield np.array([number(cell, mark) for cell in cells])
    texts = pd.Series(cells).str.replace(r"^\d{4}-W\d\d$", r"\g<0>-1", regex=True)
    for form, dayfirst in _DATE_FORMS:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(texts, format=form, dayfirst=dayfirst, utc=True, errors="coerce")
        days = (dates.dt.tz_localize(None).to_numpy("datetime64[us]") - _A_MONDAY) / np.timedelta64(1, "D")
        yield days
        weeks, weekday = np.divmod(days, 7)
        if (weekday < 5).all():
            yield 5 * weeks + weekday
    yield np.asarray(pd.to_timedelta(texts, errors="coerce").dt.total_seconds(), dtype=np.float64)


def _steps(moments: Moments) -> Moments:
    """From each row to the next, in units of the usual step, which is negative if the newest row is first."""
    steps = np.diff(moments)
    sizes = np.abs(steps[np.abs(steps) > 0])
    usual = float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else math.inf
    return steps / (-usual if (steps < 0).sum() > (steps > 0).sum() else usual)
