"""Small multiples: estimates as rows of points, and as lines. Every label is plain text."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill, shorten

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, StrMethodFormatter
from PIL import Image

from tensegra.analysis.contrasts import Estimate
from tensegra.runs.files import write_atomically

BLUE, GREEN, RED = "#1f5fa8", "#1a7f45", "#c4321f"
_ROW, _CHARACTER = 0.17, 0.066
"""Inches."""


@dataclass(frozen=True)
class Row:
    label: str
    estimate: Estimate | None
    colour: str = BLUE
    bounds: tuple[float, ...] = ()
    """Marked in the row: a gate, or a target."""


@dataclass(frozen=True)
class Rows:
    """A panel of rows."""

    title: str
    rows: Sequence[Row]
    is_cost: bool = False
    """An error or a cost is drawn on a logarithmic axis if it is positive and spans a factor of 100."""


@dataclass(frozen=True)
class Lines:
    """A panel of lines. Each maps x to an estimate, or to a bare figure."""

    title: str
    x_label: str
    lines: Mapping[str, Mapping[float, Estimate | float]]
    is_cost: bool = False


def plot_rows(path: Path, title: str, panels: Sequence[Rows], *, columns: int, zero: bool = False) -> None:
    """In each row: the mean, its interval, and a grey point a seed. A panel omits labels that its neighbour has."""
    grid = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(len(panel.rows) for panel in band) + 0.4 for band in grid]
    labels = [[[row.label for row in panel.rows] for panel in band] for band in grid]
    shown = [
        [names if names not in band[rank - 1 : rank] else [] for rank, names in enumerate(band)] for band in labels
    ]
    margins = [
        max((len(name) for band in shown for names in band[column : column + 1] for name in names), default=0)
        for column in range(len(grid[0]))
    ]
    width = max(6.5, 2.5 * len(margins) + _CHARACTER * sum(margins))
    with _picture(path, title, width, _ROW * sum(heights) + 0.62 * len(grid) + 0.45) as figure:
        cells = figure.add_gridspec(len(grid), len(margins), height_ratios=heights)
        for down, band in enumerate(grid):
            for across, panel in enumerate(band):
                axes = figure.add_subplot(cells[down, across])
                _draw_rows(axes, panel, zero)
                axes.set_yticks(range(len(shown[down][across])), shown[down][across])
                axes.set(title=fill(panel.title, 38 if len(margins) > 1 else 70), ylim=(heights[down] - 0.7, -0.7))


def plot_lines(path: Path, title: str, panels: Sequence[Lines], *, columns: int, share_y: bool = False) -> None:
    """A label has one style in every panel. An axis of estimates is logarithmic where its x span a factor of 8."""
    labels = list(dict.fromkeys(label for panel in panels for label in panel.lines))
    colours = colormaps["tab10"]
    styles = {
        label: {"color": colours(rank % 10), "linestyle": ("-", "--", ":", "-.")[rank // 10 % 4]}
        for rank, label in enumerate(labels)
    }
    columns = min(columns, len(panels))
    bands, (wide, high) = math.ceil(len(panels) / columns), (4.6, 3.3) if columns <= 3 else (2.3, 1.7)
    names = [shorten(label, 60) or label[:60] for label in labels]
    width = max(6.5, wide * columns)
    across = max(1, min(len(names), int(width / (0.7 + _CHARACTER * max(map(len, names))))))
    with _picture(path, title, width, high * bands + 0.5 + _ROW * math.ceil(len(names) / across)) as figure:
        handles: dict[str, Line2D] = {}
        for rank, panel in enumerate(panels):
            axes = figure.add_subplot(bands, columns, rank + 1, sharey=figure.axes[0] if share_y and rank else None)
            handles |= _draw_lines(axes, panel, styles, labels)
        figure.legend(
            [handles[label] for label in labels], names, loc="outside lower center", ncols=across, frameon=False
        )


def _draw_rows(axes: Axes, panel: Rows, zero: bool) -> None:
    rows, across = panel.rows, axes.get_yaxis_transform()
    guides = [[(0, rank), (1, rank)] for rank in range(len(rows))]
    axes.add_collection(
        LineCollection(guides, colors="0.87", linewidths=0.5, transform=across, zorder=0), autolim=False
    )
    known = [(rank, row.colour, row.estimate) for rank, row in enumerate(rows) if row.estimate]
    ranks, colours = [rank for rank, _, _ in known], [colour for _, colour, _ in known]
    seeds = [(value, rank + 0.27) for rank, _, found in known for value in found.per_seed]
    bounds = [(bound, rank) for rank, row in enumerate(rows) for bound in row.bounds]
    if known:
        axes.scatter([x for x, _ in seeds], [y for _, y in seeds], s=5, color="0.45", linewidths=0)
        axes.hlines(ranks, [found.low for *_, found in known], [found.high for *_, found in known], colors=colours)
        axes.scatter([found.mean for *_, found in known], ranks, s=16, color=colours, linewidths=0, zorder=3)
    if bounds:
        axes.scatter(
            [x for x, _ in bounds], [y for _, y in bounds], s=110, marker="|", color="black", linewidths=1.2, zorder=4
        )
    if zero:
        axes.axvline(0, color="0.6", linewidth=0.8, zorder=1)
    spread = [value for value, _ in (*seeds, *bounds)] + [found.low for *_, found in known]
    if panel.is_cost and _spans_decades(spread):
        axes.set_xscale("log")
        _plain_decades(axes.xaxis)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _draw_lines(
    axes: Axes, panel: Lines, styles: Mapping[str, Mapping[str, object]], labels: list[str]
) -> dict[str, Line2D]:
    handles = {}
    xs = sorted({x for line in panel.lines.values() for x, y in line.items() if isinstance(y, Estimate)})
    for label, line in panel.lines.items():
        means = [y.mean if isinstance(y, Estimate) else y for y in line.values()]
        marker = "os^Dv<>"[labels.index(label) % 7] if xs or len(line) == 1 else ""
        (handles[label],) = axes.plot(list(line), means, marker=marker, markersize=3.5, linewidth=1.1)
        handles[label].set(**styles[label])
        if spans := [(x, y.low, y.high) for x, y in line.items() if isinstance(y, Estimate)]:
            at, low, high = zip(*spans, strict=True)
            axes.vlines(at, low, high, colors=handles[label].get_color(), linewidth=1, alpha=0.6)
    if xs and xs[0] > 0 and xs[-1] >= 8 * xs[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    if xs:
        ticks = xs[:: math.ceil(len(xs) / 9)]
        axes.set_xticks(ticks, [f"{x:,.10g}" for x in ticks])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    lows = [y.low if isinstance(y, Estimate) else y for line in panel.lines.values() for y in line.values()]
    if panel.is_cost and _spans_decades(lows):
        axes.set_yscale("log")
        _plain_decades(axes.yaxis)
    axes.set(title=fill(panel.title, 50), xlabel=fill(panel.x_label, 50))
    axes.spines[["top", "right"]].set_visible(False)
    return handles


def _spans_decades(values: Sequence[float]) -> bool:
    known = [value for value in values if not math.isnan(value)]
    return bool(known) and 0 < 100 * min(known) <= max(known)


def _plain_decades(axis: Axis) -> None:
    """Matplotlib's own labels for a logarithmic axis are mathtext."""
    axis.set_major_locator(LogLocator(numticks=6))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.minorticks_off()


@contextmanager
def _picture(path: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    drawn, content = io.BytesIO(), io.BytesIO()
    with rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "axes.formatter.use_mathtext": False,
            "axes.formatter.useoffset": False,
            "font.size": 8,
            "axes.titlesize": 8.5,
        }
    ):
        figure = Figure(figsize=(width, height), layout="constrained")
        figure.suptitle(fill(title, int(width * 14)), fontsize=9)
        yield figure
        figure.savefig(drawn, format="png", dpi=120, pil_kwargs={"compress_level": 0})
    # A palette makes the file a third of the size, and a study's records must stay small.
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(content, "PNG", optimize=True)
    write_atomically(path, content.getvalue())
