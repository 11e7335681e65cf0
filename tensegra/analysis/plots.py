"""A plot is small multiples of one kind of panel. It gives a picture in three formats, and its figures as a table.

Every label is plain text, and nothing needs a display or changes global state.
"""

import base64
import html
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import fill
from typing import Any, cast

from matplotlib import colormaps, style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from PIL import Image

from tensegra.analysis.panels import Clouds, Grid, Lines, Rows, draw_clouds, draw_grid, draw_lines, draw_rows, per_seed
from tensegra.analysis.tables import Cell, Table, plain
from tensegra.intervals import Interval

_ROW, _CHARACTER, _CELL, _PAGE = 0.17, 0.066, 0.42, 10.5
"""Inches."""
_LONGEST_LABEL = 60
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
            if engine := figure.get_layout_engine():  # Laying out is half of the work, so it is done once for both.
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return svg.getvalue(), pdf.getvalue()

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
    def _figure(self) -> Iterator[Figure]:
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # A name may be in any script.
            columns = min(self.columns, len(self.panels))
            if isinstance(self.panels[0], Rows):
                yield _of_rows(cast(Sequence[Rows], self.panels), columns)
            elif isinstance(self.panels[0], Grid):
                yield _of_grids(cast(Sequence[Grid], self.panels), columns)
            else:
                yield _with_legend(cast(Sequence[Lines | Clouds], self.panels), columns, self.share_y)


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook learns to draw a plain figure only when pyplot first makes one."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def _of_rows(panels: Sequence[Rows], columns: int) -> Figure:
    """A panel omits labels that its neighbour has."""
    grid = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(len(panel.rows) for panel in band) + 0.4 for band in grid]
    labels = [[[_label(row.label) for row in panel.rows] for panel in band] for band in grid]
    shown = [
        [names if names not in band[rank - 1 : rank] else [] for rank, names in enumerate(band)] for band in labels
    ]
    margins = [
        max((len(name) for band in shown for names in band[column : column + 1] for name in names), default=0)
        for column in range(columns)
    ]
    width = max(6.5, 2.5 * columns + _CHARACTER * sum(margins))
    figure = _Figure(figsize=(width, _ROW * sum(heights) + 0.62 * len(grid) + 0.15), layout="constrained")
    cells = figure.add_gridspec(len(grid), columns, height_ratios=heights)
    for down, band in enumerate(grid):
        for across, panel in enumerate(band):
            axes = figure.add_subplot(cells[down, across])
            draw_rows(axes, panel)
            axes.set_yticks(range(len(shown[down][across])), shown[down][across])
            axes.set(title=_title(panel.title, 38 if columns > 1 else 70), ylim=(heights[down] - 0.7, -0.7))
    return figure


def _of_grids(panels: Sequence[Grid], columns: int) -> Figure:
    """As many stand side by side as fit. A cell shows its number if it has the room."""
    sides = [_CHARACTER * max(len(_label(row)) for row in panel.rows) + 1.1 for panel in panels]
    wanted = max(side + _CELL * max(3, len(panel.columns)) for side, panel in zip(sides, panels, strict=True))
    columns = max(1, min(columns, int(_PAGE / wanted)))
    width = min(wanted, _PAGE / columns)
    pitches = [(width - side) / len(panel.columns) for side, panel in zip(sides, panels, strict=True)]
    lengths = [_CHARACTER * max(len(_label(name)) for name in panel.columns) for panel in panels]
    upright = [length > pitch and length > 0.3 for length, pitch in zip(lengths, pitches, strict=True)]
    tall = [0.22 * len(p.rows) + 0.95 + turned * n for p, turned, n in zip(panels, upright, lengths, strict=True)]
    heights = [max(tall[start : start + columns]) for start in range(0, len(panels), columns)]
    figure = _Figure(figsize=(width * columns, sum(heights)), layout="constrained")
    places = figure.subfigures(len(heights), columns, height_ratios=heights, squeeze=False).flat
    for place, panel, pitch, length, turned in zip(places, panels, pitches, lengths, upright, strict=False):
        axes = place.add_subplot()
        draw_grid(axes, panel, numbered=pitch >= 0.8 * _CELL)
        every = math.ceil((_ROW if turned else length + _CHARACTER) / pitch) if pitch < _CELL else 1
        names = list(map(_label, panel.columns))[::every]
        axes.set_xticks([rank * every + 0.5 for rank in range(len(names))], names, rotation=90 * turned)
        axes.set_yticks([rank + 0.5 for rank in range(len(panel.rows))], list(map(_label, panel.rows)))
        axes.set(xlabel=_label(panel.x_label), ylabel=_label(panel.y_label))
        place.suptitle(_title(panel.title, int(width * 13)), fontsize=8.5)
    return figure


def _with_legend(panels: Sequence[Lines | Clouds], columns: int, share_y: bool) -> Figure:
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
        {1: (6.5, 3), 2: (4.2, 2.7), 3: (3.3, 2.4)}.get(columns, (2.3, 1.7)),
    )
    across = max(1, int(wide * columns / (0.7 + _CHARACTER * max(len(_label(label)) for label in labels))))
    height = high * bands + 0.2 + _ROW * math.ceil(len(labels) / across)
    figure = _Figure(figsize=(wide * columns, height), layout="constrained")
    handles: dict[str, Artist] = {}
    for rank, panel in enumerate(panels):
        axes = figure.add_subplot(bands, columns, rank + 1, sharey=figure.axes[0] if share_y and rank else None)
        handles |= draw_lines(axes, panel, styles) if isinstance(panel, Lines) else draw_clouds(axes, panel, styles)
        axes.set(title=_title(panel.title, int(wide * 13)), xlabel=_label(axes.get_xlabel()))
    if entries := {label: handle for label, handle in handles.items() if label}:
        names = list(map(_label, entries))
        figure.legend(list(entries.values()), names, loc="outside lower center", ncols=across, frameon=False)
    return figure


def _label(text: str) -> str:
    """Long labels often differ only at their ends, so the middle goes."""
    text, half = plain(text), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def _title(text: str, width: int) -> str:
    return fill(plain(text), width, max_lines=3, placeholder="…")


def _cells(figure: Interval | float | None) -> list[Cell]:
    if isinstance(figure, Interval):
        return [figure.mean, figure.low, figure.high, figure.n, *per_seed(figure)]
    return [figure]
