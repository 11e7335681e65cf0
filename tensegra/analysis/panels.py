"""The kinds of panel, and how each is drawn: estimates as rows of points, lines or a heat map; clouds of points."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, StrMethodFormatter

from tensegra.analysis.contrasts import Estimate
from tensegra.intervals import Interval

BLUE, GREEN, RED, GREY = "#1f5fa8", "#1a7f45", "#c4321f", "#8a8f98"
_INK, _SOFT, _RULE, _PAPER = "#000000", "#5b6470", "#dde1e6", "#ffffff"
THEMED = {BLUE: "blue", GREEN: "green", RED: "red", _INK: "ink", _SOFT: "soft", _RULE: "rule", _PAPER: "paper"}
"""The colours that follow a page's theme, each with its variable in `page.css`. Any other reads on both themes."""
_ON_LIGHT, _ON_DARK = "#111418", "#fdfdfd"
Styles = Mapping[str, Mapping[str, Any]]
"""For each label, its colour, line style and marker."""


@dataclass(frozen=True)
class Row:
    """One labelled estimate in a panel of rows."""

    label: str
    estimate: Interval | float | None
    colour: str = BLUE
    bounds: tuple[float, ...] = ()
    """Marked in the row: a gate, or a target."""


@dataclass(frozen=True)
class Rows:
    """A panel of rows. In each: the mean, its interval, its n, and a grey point a seed."""

    title: str
    rows: Sequence[Row]
    is_cost: bool = False
    """An error or a cost is drawn on a logarithmic axis if it is positive and spans a factor of 100."""
    zero: bool = False
    """The rows are differences, so zero is marked."""


@dataclass(frozen=True)
class Lines:
    """A panel of lines. Each maps x to an estimate, or to a bare figure.

    An axis of estimates is logarithmic where its x span a factor of 8.
    """

    title: str
    x_label: str
    lines: Mapping[str, Mapping[float, Interval | float]]
    is_cost: bool = False
    shaded: tuple[str, float] | None = None
    """A name for the x up to a bound."""

    def as_rows(self) -> Rows | None:
        """The same figures as rows, if no line has two points to join. None if the panel has a curve."""
        drawn = [(name, x, y) for name, line in self.lines.items() for x, y in line.items() if _is_known(y)]
        if len(drawn) > len({name for name, _, _ in drawn}):
            return None
        places = [f"at {self.x_label} {x:,.10g}" for _, x, _ in drawn]
        shared = len(set(places)) == 1
        rows = [Row(n if shared else f"{n} {at}", y) for (n, _, y), at in zip(drawn, places, strict=True)]
        return Rows(f"{self.title}, {places[0]}" if shared else self.title, rows, self.is_cost)


@dataclass(frozen=True)
class Clouds:
    """A panel of clouds. Each is its points, small, and their mean, large."""

    title: str
    x_label: str
    y_label: str
    clouds: Mapping[str, Sequence[tuple[float, float]]]


@dataclass(frozen=True)
class Grid:
    """A heat map of estimates by row and column. Its scale diverges from zero if they are differences, or signed."""

    title: str
    x_label: str
    y_label: str
    cells: Mapping[tuple[str, str], Interval | None]
    paired: bool = False
    """The estimates are paired differences."""

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for row, _ in self.cells))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for _, column in self.cells))


def per_seed(estimate: Interval | float | None) -> tuple[float, ...]:
    """An estimate's value in each seed. Empty for a figure that is not over seeds."""
    return estimate.per_seed if isinstance(estimate, Estimate) else ()


def draw_rows(axes: Axes, panel: Rows) -> None:
    """Draw a panel of rows, without their labels."""
    rows, across = panel.rows, axes.get_yaxis_transform()
    guides = [[(0, rank), (1, rank)] for rank in range(len(rows))]
    axes.add_collection(LineCollection(guides, colors=_RULE, linewidths=0.5, transform=across, zorder=0), autolim=False)
    known = [(rank, row.colour, _spanned(row.estimate)) for rank, row in enumerate(rows) if row.estimate is not None]
    ranks, colours = [rank for rank, _, _ in known], [colour for _, colour, _ in known]
    seeds = [(value, rank + 0.27) for rank, _, found in known for value in per_seed(found)]
    bounds = [(bound, rank) for rank, row in enumerate(rows) for bound in row.bounds]
    if known:
        axes.scatter([x for x, _ in seeds], [y for _, y in seeds], s=5, color=_SOFT, linewidths=0)
        axes.hlines(ranks, [found.low for *_, found in known], [found.high for *_, found in known], colors=colours)
        axes.scatter([found.mean for *_, found in known], ranks, s=16, color=colours, linewidths=0, zorder=3)
    if bounds:
        axes.scatter(
            [x for x, _ in bounds], [y for _, y in bounds], s=110, marker="|", color=_INK, linewidths=1.2, zorder=4
        )
    if panel.zero:
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    spread = [value for value, _ in (*seeds, *bounds)] + [found.low for *_, found in known]
    if panel.is_cost and _spans_decades(spread):
        axes.set_xscale("log")
        _plain_decades(axes.xaxis)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        _short_thousands(axes.xaxis, spread)
    counts = {rank: f"n = {found.n:,}" for rank, _, found in known if found.n}
    if len(set(counts.values())) == 1:
        axes.set_xlabel(min(counts.values()), fontsize=7, color=_SOFT)
    else:
        for rank, count in counts.items():
            axes.text(1.01, rank, count, transform=across, va="center", fontsize=7, color=_SOFT)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw_lines(axes: Axes, panel: Lines, styles: Styles) -> dict[str, Artist]:
    """Draw a panel of lines, and return its legend's entries."""
    handles: dict[str, Artist] = {}
    xs = sorted({x for line in panel.lines.values() for x, y in line.items() if isinstance(y, Interval)})
    logarithmic = bool(xs) and xs[0] > 0 and xs[-1] >= 8 * xs[0]
    for rank, (label, line) in enumerate(panel.lines.items()):
        # Equal lines would hide one another.
        nudge = 1.03 ** (rank - (len(panel.lines) - 1) / 2) if logarithmic and len(panel.lines) <= 8 else 1
        means = [y.mean if isinstance(y, Interval) else y for y in line.values()]
        style = {**styles[label], **({"linestyle": ""} if len(line) == 1 else {} if xs else {"marker": ""})}
        (handles[label],) = axes.plot([x * nudge for x in line], means, markersize=3.5, linewidth=1.1, **style)
        if spans := [(x * nudge, y.low, y.high) for x, y in line.items() if isinstance(y, Interval)]:
            at, low, high = zip(*spans, strict=True)
            axes.vlines(at, low, high, colors=style["color"], linewidth=1, alpha=0.6)
    if logarithmic:
        axes.set_xscale("log")
        axes.minorticks_off()
    if xs:
        ticks = xs[:: math.ceil(len(xs) / 9)]
        axes.set_xticks(ticks, [f"{x:,.10g}" for x in ticks])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    if panel.shaded is not None:
        limits = axes.get_xlim()
        handles[panel.shaded[0]] = axes.axvspan(limits[0], panel.shaded[1], color=_RULE, zorder=0)
        axes.set_xlim(limits)
    lows = [y.low if isinstance(y, Interval) else y for line in panel.lines.values() for y in line.values()]
    if panel.is_cost and _spans_decades(lows):
        axes.set_yscale("log")
        _plain_decades(axes.yaxis)
    counts = sorted({y.n for line in panel.lines.values() for y in line.values() if isinstance(y, Interval)})
    sizes = " to ".join(f"{n:,}" for n in dict.fromkeys(counts[:1] + counts[-1:]))
    axes.set(xlabel=f"{panel.x_label} (n = {sizes})" if counts else panel.x_label)
    axes.spines[["top", "right"]].set_visible(False)
    return handles


def draw_clouds(axes: Axes, panel: Clouds, styles: Styles) -> dict[str, Artist]:
    """Draw a panel of clouds, and return its legend's entries."""
    handles: dict[str, Artist] = {}
    for label, points in panel.clouds.items():
        (x, y), style = zip(*points, strict=True), {**styles[label], "linestyle": ""}
        if len(points) > 1:
            axes.plot(x, y, markersize=3, markeredgewidth=0, alpha=0.55 if len(points) < 50 else 0.25, **style)
        (handles[label],) = axes.plot(fmean(x), fmean(y), markersize=7, markeredgecolor=_PAPER, zorder=3, **style)
    spread = [x for points in panel.clouds.values() for x, _ in points]
    if _spans_decades(spread):
        axes.set_xscale("log")
        _plain_decades(axes.xaxis)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5))
    _short_thousands(axes.xaxis, spread)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    axes.margins(0.08)
    axes.spines[["top", "right"]].set_visible(False)
    return handles


def draw_grid(axes: Axes, panel: Grid, *, numbered: bool) -> None:
    """Draw a heat map and its scale, without its labels. If `numbered`, each cell shows its mean."""
    rows, columns = panel.rows, panel.columns
    cells = [[panel.cells.get((row, column)) for column in columns] for row in rows]
    means = np.ma.masked_invalid([[cell.mean if cell else np.nan for cell in row] for row in cells])
    reach, signed = float(np.abs(means.filled(0)).max()) or 1.0, panel.paired or means.filled(0).min() < 0
    # Shares have the whole of their scale, so that one map can be read against another.
    scale = Normalize(-reach, reach) if signed else Normalize(0, 1 if 0.1 < reach < 1 else reach)
    digits = min(4, max(0, 2 - math.ceil(math.log10(reach))))
    for down, across in np.argwhere(np.ma.getmaskarray(means)):
        axes.add_patch(Rectangle((across, down), 1, 1, fill=False, hatch="////", color=GREY, linewidth=0))
    mesh = axes.pcolor(means, cmap="RdBu" if signed else "viridis", norm=scale, edgecolors="face", linewidths=0.2)
    for down, across in zip(*np.nonzero(~np.ma.getmaskarray(means) & numbered), strict=True):
        cell = cells[down][across]
        red, green, blue, _ = mesh.cmap(scale(cell.mean))
        ink = _ON_LIGHT if 0.3 * red + 0.59 * green + 0.11 * blue > 0.5 else _ON_DARK
        weight = "bold" if panel.paired and not cell.low <= 0 <= cell.high else "normal"
        text = f"{cell.mean:z.{digits}f}"
        axes.text(across + 0.5, down + 0.5, text, color=ink, weight=weight, size=7, ha="center", va="center")
    bar = axes.figure.colorbar(mesh, ax=axes, ticks=MaxNLocator(4), aspect=max(6, 1.8 * len(rows)), pad=0.02)
    assert bar.solids is not None
    bar.solids.set(rasterized=False, edgecolor="face")  # The page admits no image.
    bar.outline.set_visible(False)
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _spanned(figure: Interval | float) -> Interval:
    return figure if isinstance(figure, Interval) else Interval(figure, figure, figure, 0)


def _is_known(figure: Interval | float) -> bool:
    return not math.isnan(_spanned(figure).mean)


def _short_thousands(axis: Axis, values: Sequence[float]) -> None:
    if any(abs(value) >= 1e5 for value in values):
        axis.set_major_formatter(EngFormatter(sep=""))


def _spans_decades(values: Sequence[float]) -> bool:
    known = [value for value in values if not math.isnan(value)]
    return bool(known) and 0 < 100 * min(known) <= max(known)


def _plain_decades(axis: Axis) -> None:
    """Matplotlib's own labels for a logarithmic axis are mathtext."""
    axis.set_major_locator(LogLocator(numticks=6))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.minorticks_off()
