"""What a report says, apart from how it is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from tensegra.analysis.plots import Plot
from tensegra.analysis.tables import Table, number
from tensegra.intervals import Interval

Block = str | list[str] | Table | Plot
"""A paragraph, a list, a table or a plot. All text is plain."""


class Tone(StrEnum):
    """The colour of a report's verdict. Only a declared criterion makes one good or bad."""

    NEUTRAL = "neutral"
    GOOD = "good"
    MIXED = "mixed"
    BAD = "bad"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Section:
    """A titled part of a report. One with no blocks is left out."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Replays:
    """The recorded episodes, as `viewer.js` reads them, and notes on how they were made or why some are missing."""

    recordings: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """The content of a page: the verdict and its reasons, the results, the episodes, and then the background."""

    kind: str
    title: str
    verdict: str
    reasons: Sequence[str]
    results: Sequence[Section]
    replays: Replays
    background: Sequence[Section]
    tone: Tone = Tone.NEUTRAL
    question: str = ""


def with_interval(figure: Interval | None) -> str:
    """A figure as text, such as `0.5 (0.4 to 0.6; n = 200)`."""
    return "no figure" if figure is None else f"{number(figure.mean)} ({ends(figure)}; n = {figure.n:,})"


def ends(figure: Interval, shown: Callable[[float], str] = number) -> str:
    """An interval as text, such as `0.4 to 0.6`. One example says nothing of the spread, and so has none."""
    unknown = figure.n == 1 and figure.low == figure.high
    return "no interval" if unknown else f"{shown(figure.low)} to {shown(figure.high)}"
