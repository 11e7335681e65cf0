"""A report as files: one HTML page that needs no other, a PDF and a CSV for each plot, and LaTeX for each table."""

import base64
import hashlib
import json
import re
from collections import Counter
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Report, Section
from tensegra.analysis.tables import Table, plain

PAGE, FOLDER = "report.html", "report"
_SCRIPTS = ("graph.js", "viewer.js")
_MOST_COLUMNS, _MOST_DIGITS = 6, 80
"""A table with more is set smaller, and its figures may wrap."""
_TONES = {"NOT MET": "bad", "undecided": "unfinished", "unfinished": "unfinished", "met": "good"}
"""By the words that a cell ends with."""


def render(report: Report) -> dict[str, bytes]:
    """The content of each file, by its relative path."""
    saved = _Saved()
    parts = {
        part: [saved.section(section) for section in sections if section.blocks]
        for part, sections in (("results", report.results), ("background", report.background))
    }
    script = "".join(map(_source, _SCRIPTS)) if report.reel.films else ""
    # The data sits in a script element, which `</script>` would close, and in which `<!--` changes the rules.
    films = json.dumps(report.reel.films, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_printable
    )
    page = environment.from_string(_source("page.html.jinja")).render(
        report=report,
        style=Markup(_source("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        films=Markup(films),
        version=version("tensegra"),
        **parts,
    )
    return {**saved.files, PAGE: page.encode()}


class _Saved:
    """Turns blocks into what the template shows, and keeps their files."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._stems: Counter[str] = Counter()

    def section(self, section: Section) -> dict[str, Any]:
        return {"title": section.title, "blocks": list(map(self._block, section.blocks))}

    def _block(self, block: Block) -> dict[str, Any]:
        if isinstance(block, Plot):
            svg, pdf = block.svg_and_pdf()
            stem = self._keep(block.name, pdf=pdf, csv=block.table().csv().encode())
            return {"kind": "plot", "svg": _inline(svg), "caption": block.title, "stem": stem}
        if isinstance(block, Table):
            stem, (header, *rows) = self._keep(block.name, tex=block.latex().encode()), block.texts()
            classes = ["number" * numeric for numeric in block.numeric()]
            cells = [[(text, kind or _tone(text)) for text, kind in zip(row, classes, strict=True)] for row in rows]
            table: dict[str, Any] = {"header": list(zip(header, classes, strict=True)), "rows": cells}
            widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
            unbroken = sum(width for width, kind in zip(widths, classes, strict=True) if kind)
            table["wide"] = len(header) > _MOST_COLUMNS or unbroken > _MOST_DIGITS
            return {"kind": "table", "caption": block.caption, "stem": stem, **table}
        return {"kind": "text" if isinstance(block, str) else "list", "content": block}

    def _keep(self, name: str, **contents: bytes) -> str:
        """A name may be a plug-in's, so only its letters and digits reach the file system."""
        stem = "-".join(re.findall("[a-z0-9]+", name.lower()))[:60] or "figure"
        self._stems[key := f"{stem}.{min(contents)}"] += 1
        stem = f"{FOLDER}/{stem}" + (f"_{self._stems[key]}" if self._stems[key] > 1 else "")
        self.files |= {f"{stem}.{suffix}": content for suffix, content in contents.items()}
        return stem


def _inline(svg: str) -> Markup:
    """Matplotlib has escaped every text. In HTML an SVG needs no prologue or namespace, and is sized by the page."""
    opening, _, rest = svg[svg.index("<svg") :].partition(">")
    box = re.findall(r'viewBox="([^"]*)"', opening)[0]
    return Markup(f'<svg role="img" viewBox="{box}" style="max-width:{float(box.split()[2]) * 1.5:.0f}px">{rest}')


def _tone(text: str) -> str:
    return next((tone for words, tone in _TONES.items() if text == words or text.endswith(f": {words}")), "")


def _printable(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
