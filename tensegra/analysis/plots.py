"""A plot is small multiples of one kind of panel. It gives a picture in three formats, and its figures as a table.

Every label is plain text, and nothing needs a display or changes global state.
"""

import atexit
import base64
import html
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill
from typing import Any, cast

from fontTools import subset
from matplotlib import colormaps, font_manager, style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from tensegra.analysis.panels import Clouds, Grid, Lines, Rows, draw_clouds, draw_grid, draw_lines, draw_rows, per_seed
from tensegra.analysis.tables import Cell, Table, plain
from tensegra.intervals import Interval

_ROW, _CHARACTER, _CELL, _PAGE, PHONE = 0.17, 0.066, 0.42, 10.5, 3.6
"""Inches."""
_LONGEST_LABEL, _PHONE_LABEL = 60, 20
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_COMMON = frozenset(map(chr, [*range(0x100), *range(0x391, 0x3CA)])) | set("–—‘’“”…←→−≤≥")
_STYLE = {
    "text.parse_math": False,
    "axes.formatter.useoffset": False,
    "font.size": 8,
    "axes.titlesize": 8.5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "tensegra",
}


@dataclass(frozen=True)
class Plot:
    """A grid of panels of one kind. `name` is the stem of its files, and `title` says how to read it."""

    name: str
    title: str
    panels: Sequence[Rows] | Sequence[Lines] | Sequence[Clouds] | Sequence[Grid]
    columns: int = 3
    share_y: bool = False
    seeds: Sequence[int] = ()
    """Those of each estimate's `per_seed`."""

    def png(self, heading: str) -> bytes:
        """As a PNG image that stands alone, under a heading."""
        drawn, content = io.BytesIO(), io.BytesIO()
        with self._figure() as figure:
            figure.set_figheight(figure.get_figheight() + 0.3)
            figure.suptitle(fill(plain(heading), int(figure.get_figwidth() * 14)), fontsize=9)
            figure.savefig(drawn, format="png", dpi=120, pil_kwargs={"compress_level": 0})
        # A palette makes the file a third of the size, and a study's records must stay small.
        Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(content, "PNG", optimize=True)
        return content.getvalue()

    def image(self) -> str:
        """As HTML for a notebook: an image, and under it the caption."""
        with self._figure() as figure:
            figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        return f'<img src="{source}" alt="{html.escape(self.name)}"><p>{html.escape(self.title)}</p>'

    def svg_and_pdf(self) -> tuple[str, bytes]:
        """As SVG text and as a PDF, without the title, which is for a caption. The same plot gives the same bytes."""
        svg, pdf = io.StringIO(), io.BytesIO()
        with self._figure() as figure:
            _settled(figure).savefig(svg, format="svg", metadata=_NO_METADATA)
            _in_small_font(figure).savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return svg.getvalue(), pdf.getvalue()

    def narrow_svg(self) -> str:
        """As SVG text for a phone's screen: one panel under another, with long labels wrapped."""
        with self._figure(narrow=True) as figure:
            _settled(figure).savefig(svg := io.StringIO(), format="svg", metadata=_NO_METADATA)
        return svg.getvalue()

    def without_single_points(self) -> list["Plot"]:
        """A plot of lines as one of its true curves, and one that has as rows the panels with nothing to join."""
        panels = cast(Sequence[Lines], self.panels)
        rows = [panel.as_rows() for panel in panels]
        curves = [panel for panel, points in zip(panels, rows, strict=True) if points is None]
        plots = [replace(self, panels=curves)] if curves else []
        if points := [panel for panel in rows if panel and panel.rows]:
            name, title = f"{self.name}-points" if curves else self.name, f"{self.title} One point makes no curve."
            plots.append(Plot(name, title, points, seeds=self.seeds))
        return plots

    def table(self) -> Table:
        """Every number that is drawn."""
        figures = ("mean", "low", "high", "n", *(f"seed{seed}" for seed in self.seeds))
        rows: list[list[Cell]] = []
        for panel in self.panels:
            if isinstance(panel, Rows):
                header = ("panel", "row", *figures)
                rows += [[panel.title, row.label, *_cells(row.estimate)] for row in panel.rows]
            elif isinstance(panel, Lines):
                header = ("panel", "line", "x", *figures)
                rows += [[panel.title, n, x, *_cells(y)] for n, line in panel.lines.items() for x, y in line.items()]
            elif isinstance(panel, Grid):
                header = ("panel", "row", "column", *figures)
                rows += [[panel.title, *place, *_cells(cell)] for place, cell in panel.cells.items()]
            else:
                header = ("panel", "cloud", "x_is", "x", "y_is", "y")
                clouds = panel.clouds.items()
                rows += [[panel.title, n, panel.x_label, x, panel.y_label, y] for n, cloud in clouds for x, y in cloud]
        return Table(self.name, header, [row + [None] * (len(header) - len(row)) for row in rows])

    def figure(self) -> Figure:
        """As a matplotlib figure, which a notebook shows."""
        with self._figure() as figure:
            return figure

    @contextmanager
    def _figure(self, *, narrow: bool = False) -> Iterator[Figure]:
        apart = {"figure.constrained_layout.h_pad": 0.08} if narrow else {}  # A title is not the axis above's label.
        with style.context(["default", _STYLE, apart]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # A name may be in any script.
            columns = 1 if narrow else min(self.columns, len(self.panels))
            if isinstance(self.panels[0], Rows):
                yield _of_rows(cast(Sequence[Rows], self.panels), columns, narrow)
            elif isinstance(self.panels[0], Grid):
                yield _of_grids(cast(Sequence[Grid], self.panels), columns, narrow)
            else:
                yield _with_legend(cast(Sequence[Lines | Clouds], self.panels), columns, narrow, self.share_y)


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook learns to draw a plain figure only when pyplot first makes one."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def _settled(figure: Figure) -> Figure:
    """Laying out is half of the work, and saving would first draw the whole figure to do it."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    return figure


def _in_small_font(figure: Figure) -> Figure:
    """A PDF embeds the glyphs that it uses, and cutting them from all 6,000 of the font takes longer than drawing."""
    texts = figure.findobj(Text)
    if all(_COMMON.issuperset(text.get_text()) for text in texts):
        for text in texts:
            font = text.get_fontproperties()  # It becomes a key in findfont's cache, so only a copy may change.
            text.set_fontproperties(font)
            text.get_fontproperties().set_file(_common_glyphs(font_manager.findfont(font)))
    return figure


@cache
def _common_glyphs(font_file: str) -> Path:
    """A temporary file of the font with those characters alone."""
    folder = TemporaryDirectory(ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    options = subset.Options(glyph_names=True, recommended_glyphs=True)
    options.drop_tables += ["FFTM", "MATH"]
    with subset.load_font(font_file, options) as font:
        cutter = subset.Subsetter(options)
        cutter.populate(text="".join(_COMMON))
        cutter.subset(font)
        font.save(file := Path(folder.name, Path(font_file).name))
    return file


def _of_rows(panels: Sequence[Rows], columns: int, narrow: bool) -> Figure:
    """A panel omits labels that its neighbour has."""
    grid = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    counts = [max(len(panel.rows) for panel in band) + 0.4 for band in grid]
    labels = [[[_label(row.label, narrow) for row in panel.rows] for panel in band] for band in grid]
    heights = [count * _pitch(band[0]) for count, band in zip(counts, labels, strict=True)]
    shown = [
        [names if names not in band[rank - 1 : rank] else [] for rank, names in enumerate(band)] for band in labels
    ]
    margins = [
        max((len(name) for band in shown for names in band[column : column + 1] for name in names), default=0)
        for column in range(columns)
    ]
    width = PHONE if narrow else max(6.5, 2.5 * columns + _CHARACTER * sum(margins))
    figure = _Figure(figsize=(width, sum(heights) + (0.8 if narrow else 0.62) * len(grid) + 0.15), layout="constrained")
    cells = figure.add_gridspec(len(grid), columns, height_ratios=heights)
    for down, band in enumerate(grid):
        for across, panel in enumerate(band):
            axes = figure.add_subplot(cells[down, across])
            draw_rows(axes, panel)
            axes.set_yticks(range(len(shown[down][across])), shown[down][across])
            axes.set(
                title=_title(panel.title, 30 if narrow else 38 if columns > 1 else 70), ylim=(counts[down] - 0.7, -0.7)
            )
    return figure


def _of_grids(panels: Sequence[Grid], columns: int, narrow: bool) -> Figure:
    """As many stand side by side as fit. A cell shows its number if it has the room."""
    labels = [[_label(row, narrow) for row in panel.rows] for panel in panels]
    sides = [_CHARACTER * max(len(line) for row in rows for line in row.split("\n")) + 1.1 for rows in labels]
    wanted = max(side + _CELL * max(3, len(panel.columns)) for side, panel in zip(sides, panels, strict=True))
    # Some of a row of numbers can go unlabelled, but no name can.
    named = [len(panel.columns) * (not all(map(str.isdigit, panel.columns))) for panel in panels]
    needed = max(side + 0.14 * count for side, count in zip(sides, named, strict=True))
    columns = max(1, min(columns, int(_PAGE / wanted)))
    width = max(needed, PHONE if narrow else min(wanted, _PAGE / columns))
    pitches = [(width - side) / len(panel.columns) for side, panel in zip(sides, panels, strict=True)]
    lengths = [_CHARACTER * max(len(_label(name)) for name in panel.columns) for panel in panels]
    upright = [bool(count) and length > pitch for count, length, pitch in zip(named, lengths, pitches, strict=True)]
    tall = [
        max(0.22, _pitch(rows)) * len(rows) + 0.95 + turned * length
        for rows, turned, length in zip(labels, upright, lengths, strict=True)
    ]
    heights = [max(tall[start : start + columns]) for start in range(0, len(panels), columns)]
    figure = _Figure(figsize=(width * columns, sum(heights)), layout="constrained")
    places = figure.subfigures(len(heights), columns, height_ratios=heights, squeeze=False).flat
    for rank, (place, panel) in enumerate(zip(places, panels, strict=False)):
        draw_grid(axes := place.add_subplot(), panel, numbered=pitches[rank] >= 0.7 * _CELL)
        every = 1 if named[rank] else math.ceil((lengths[rank] + _CHARACTER) / pitches[rank])
        names = list(map(_label, panel.columns))[::every]
        axes.set_xticks([tick * every + 0.5 for tick in range(len(names))], names, rotation=90 * upright[rank])
        axes.set_yticks([tick + 0.5 for tick in range(len(panel.rows))], labels[rank])
        axes.set(xlabel=_label(panel.x_label), ylabel=_label(panel.y_label))
        place.suptitle(_title(panel.title, int(width * 13)), fontsize=8.5)
    return figure


def _with_legend(panels: Sequence[Lines | Clouds], columns: int, narrow: bool, share_y: bool) -> Figure:
    """A label has one style in every panel."""
    named = (panel.lines if isinstance(panel, Lines) else panel.clouds for panel in panels)
    labels, colours = list(dict.fromkeys(label for names in named for label in names)), colormaps["tab10"]
    styles: dict[str, dict[str, Any]] = {
        label: {
            "color": colours(rank % 10),
            "linestyle": ("-", "--", ":", "-.")[rank // 10 % 4],
            "marker": "os^Dv<>"[rank % 7],
        }
        for rank, label in enumerate(labels)
    }
    bands, (wide, high) = (
        math.ceil(len(panels) / columns),
        (PHONE, 2.15) if narrow else {1: (6.5, 3), 2: (4.2, 2.7), 3: (3.3, 2.4)}.get(columns, (2.3, 1.7)),
    )
    across = max(1, int(wide * columns / (0.7 + _CHARACTER * max(len(_label(label)) for label in labels))))
    legend: dict[str, Any] = {
        "loc": "outside upper center" if narrow else "outside lower center",
        "ncols": across,
        "frameon": False,
    }
    height = high * bands + 0.2 + _ROW * math.ceil(len(labels) / across)
    figure = _Figure(figsize=(wide * columns, height), layout="constrained")
    handles: dict[str, Artist] = {}
    for rank, panel in enumerate(panels):
        axes = figure.add_subplot(bands, columns, rank + 1, sharey=figure.axes[0] if share_y and rank else None)
        handles |= draw_lines(axes, panel, styles) if isinstance(panel, Lines) else draw_clouds(axes, panel, styles)
        axes.set(title=_title(panel.title, int(wide * 13)), xlabel=_label(axes.get_xlabel()))
    if entries := {label: handle for label, handle in handles.items() if label}:
        figure.legend(
            list(entries.values()), [_title(_label(name), int(wide * columns * 12)) for name in entries], **legend
        )
    return figure


def _label(text: str, wrapped: bool = False) -> str:
    """Long labels often differ only at their ends, so the middle goes. A name wraps between its parts."""
    text, half = plain(text), _LONGEST_LABEL // 2
    text = text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
    line = rf".{{1,{_PHONE_LABEL}}}(?:$|(?<=[ _./=]))|.{{{_PHONE_LABEL}}}"
    return "\n".join(map(str.strip, re.findall(line, text))) if wrapped else text


def _pitch(labels: Sequence[str]) -> float:
    """The inches from one row to the next."""
    return _ROW + 0.13 * max((label.count("\n") for label in labels), default=0)


def _title(text: str, width: int) -> str:
    return fill(plain(text), width, max_lines=3, placeholder="…")


def _cells(figure: Interval | float | None) -> list[Cell]:
    if isinstance(figure, Interval):
        return [figure.mean, figure.low, figure.high, figure.n, *per_seed(figure)]
    return [figure]
