"""A report as files: a PDF and a CSV for each plot, LaTeX and a CSV for each table, and one HTML page that holds all.

Saving replaces only what an earlier report wrote and nobody has changed since.
"""

import base64
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from tensegra.analysis.panels import THEMED
from tensegra.analysis.plots import PHONE, Plot
from tensegra.analysis.reports.document import Block, Report, Section
from tensegra.analysis.reports.terms import terms_section
from tensegra.analysis.tables import Table, plain
from tensegra.errors import InputError
from tensegra.runs.files import check_not_a_file, file_hash, read_json, write_atomically, write_json

PAGE, FOLDER = "report.html", "report"
_VIEWER, _SCRIPTS = "tensegra.analysis.episode_viewer", ("graph.js", "viewer.js")
_MOST_COLUMNS, _MOST_DIGITS = 6, 80
"""A table with more is set smaller, and its figures may wrap."""
_PHONE_CHARACTERS, _MOST_ROWS = 42, 60
"""A table that needs more characters is shown on a phone as a card a row. One with more rows starts folded."""
_FILES = {"pdf": ("PDF", "application/pdf"), "csv": ("CSV", "text/csv"), "tex": ("LaTeX", "application/x-tex")}
_TONES = {"NOT MET": "bad", "undecided": "unfinished", "unfinished": "unfinished", "met": "good"}
"""By the words that a cell ends with."""
FORMAT = 1
_LEDGER, _LOCK = ".written.json", ".lock"


def render(report: Report) -> dict[str, bytes]:
    """The content of each of a report's files, by its relative path."""
    saved = _Saved()
    parts = {
        part: [saved.section(section) for section in sections if section.blocks]
        for part, sections in (("results", report.results), ("background", [terms_section(report), *report.background]))
    }
    script = "".join(_source(name, _VIEWER) for name in _SCRIPTS) if report.replays.recordings else ""
    # The data sits in a script element, which `</script>` would close, and in which `<!--` changes the rules.
    recordings = json.dumps(report.replays.recordings, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_printable
    )
    page = environment.from_string(_source("page.html.jinja")).render(
        report=report,
        style=Markup(_source("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        recordings=Markup(recordings),
        version=version("tensegra"),
        **parts,
    )
    return {**saved.files, PAGE: page.encode()}


class _Saved:
    """Turns blocks into what the template shows, and keeps their files."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._stems: Counter[tuple[str, type]] = Counter()

    def section(self, section: Section) -> dict[str, Any]:
        return {"title": section.title, "blocks": list(map(self._block, section.blocks))}

    def _block(self, block: Block) -> dict[str, Any]:
        if isinstance(block, Plot):
            stem, (svg, pdf) = self._stem(block), block.svg_and_pdf()
            drawings = {"wide": svg, "narrow": block.narrow_svg()} if _width(svg) > 72 * PHONE else {"": svg}
            return {
                "kind": "plot",
                "caption": block.title,
                "drawings": {layout: _inline(one, f"{stem}-{layout}") for layout, one in drawings.items()},
                "downloads": self._keep({f"{stem}.pdf": pdf, f"{stem}.csv": block.table().csv().encode()}),
            }
        if isinstance(block, Table):
            stem = self._stem(block)
            files = {f"{stem}.tex": block.latex().encode(), f"{stem}_table.csv": block.csv().encode()}
            return {"kind": "table", "caption": block.caption, "downloads": self._keep(files), **_table(block)}
        return {"kind": "text" if isinstance(block, str) else "list", "content": block}

    def _stem(self, block: Plot | Table) -> str:
        """A name may be a plug-in's, so only its letters and digits reach the file system."""
        stem = "-".join(re.findall("[a-z0-9]+", block.name.lower()))[:60] or "figure"
        self._stems[key := (stem, type(block))] += 1
        return stem + (f"_{self._stems[key]}" if self._stems[key] > 1 else "")

    def _keep(self, files: Mapping[str, bytes]) -> list[tuple[str, str, Markup]]:
        """Each file's name, its format, and an address that holds its content, so that the page can travel alone."""
        self.files |= {f"{FOLDER}/{name}": content for name, content in files.items()}
        return [
            (name, label, Markup(f"data:{media};base64,{base64.b64encode(content).decode()}"))
            for name, content in files.items()
            for label, media in [_FILES[name.rpartition(".")[2]]]
        ]


def _table(table: Table) -> dict[str, Any]:
    (header, *rows), classes = table.texts(), ["number" * numeric for numeric in table.numeric()]
    cells = [
        [
            (text, "again" if rank < again else classes[rank] or _tone(text), header[rank])
            for rank, text in enumerate(row)
        ]
        for row, again in zip(rows, table.repeats()[1:], strict=True)
    ]
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(len, column)) for column in columns]
    words = [max(map(len, " ".join(column).split()), default=0) for column in columns]
    unbroken = sum(width for width, kind in zip(widths, classes, strict=True) if kind)
    wrapped = sum(
        max(word, min(width, 16)) for word, width, kind in zip(words, widths, classes, strict=True) if not kind
    )
    looks = {
        "dense": len(header) > _MOST_COLUMNS or unbroken > _MOST_DIGITS,
        "cards": unbroken + wrapped + len(header) > _PHONE_CHARACTERS,
    }
    return {
        "header": list(zip(header, classes, strict=True)),
        "rows": cells,
        "looks": " ".join(look for look, has in looks.items() if has),
        "folded": len(rows) > _MOST_ROWS,
    }


def _width(svg: str) -> float:
    """In points."""
    return float(re.findall(r'viewBox="0 0 (\S+)', svg)[0])


def _inline(svg: str, name: str) -> Markup:
    """An SVG for the page, which sizes and colours it. Matplotlib has escaped every text, and only tags are changed."""

    def adopted(tag: re.Match[str]) -> str:
        # What one drawing refers to must not be found in another, which may be hidden.
        text = re.sub(r'( id="|url\(#|href="#)', rf"\g<1>{name}-", re.sub(r'^<g id="[^"]*"', "<g", tag[0]))
        return re.sub(r"(?<=: )#\w{6}", lambda c: f"var(--{THEMED[c[0]]})" if c[0] in THEMED else c[0], text)

    opening, _, rest = svg[svg.index("<svg") :].partition(">")
    box, width = re.findall(r'viewBox="([^"]*)"', opening)[0], _width(svg)
    rest = re.sub("<[^>]*>", adopted, re.sub(r">\n\s*<", "><", rest))
    return Markup(f'<svg viewBox="{box}" style="min-width:{1.15 * width:.0f}px;max-width:{1.5 * width:.0f}px">{rest}')


def _tone(text: str) -> str:
    return next((tone for words, tone in _TONES.items() if text == words or text.endswith(f": {words}")), "")


def _printable(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _source(name: str, package: str = __package__) -> str:
    return resources.files(package).joinpath(name).read_text("utf-8")


def save(out: Path, files: Mapping[str, bytes]) -> Path:
    """Write all the files or, if one would replace somebody's own, none. Returns the page's path."""
    hashes = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
    if _check(out, files) == hashes:  # Before the lock, which would leave a file in a folder that is not ours.
        return out / PAGE
    if out.exists() and not os.access(out, os.W_OK):
        raise InputError(f"{out} is read-only; give --out FOLDER to write its report elsewhere")
    (out / FOLDER).mkdir(parents=True, exist_ok=True)
    with FileLock(out / FOLDER / _LOCK):
        ours = _check(out, files)
        # Until the last file is in place, either version of each is ours, so a killed command blocks no later one.
        either = {name: [*ours.get(name, []), *hashes.get(name, [])] for name in ours | hashes}
        write_json(out / FOLDER / _LEDGER, FORMAT, {"sha256": either})
        for name, content in files.items():
            write_atomically(out / name, content)
        for name in ours.keys() - files.keys():
            (out / name).unlink()
        write_json(out / FOLDER / _LEDGER, FORMAT, {"sha256": hashes})
    return out / PAGE


def _check(out: Path, files: Mapping[str, bytes]) -> dict[str, list[str]]:
    """The hashes of the files that are there as a report left them."""
    folder = out / FOLDER
    check_not_a_file(out)
    if folder.is_symlink() or folder.is_file():
        raise _in_the_way(folder)
    held = list(folder.iterdir()) if folder.exists() else []
    if folder / _LEDGER not in held and any(not path.name.startswith(".") for path in held):
        raise _in_the_way(folder)
    written = read_json(folder / _LEDGER, FORMAT).get("sha256", {}) if folder / _LEDGER in held else {}
    # The folder is listed and the ledger only consulted, so no ledger can point at a file elsewhere.
    present = {path.relative_to(out).as_posix(): path for path in (out / PAGE, *held)}
    ours = {
        name: [digest]
        for name, path in present.items()
        if name in written and path.is_file() and not path.is_symlink() and (digest := file_hash(path)) in written[name]
    }
    for name in files:
        if name not in ours and ((out / name).exists() or (out / name).is_symlink()):
            raise _in_the_way(out / name)
    return ours


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} was not written by `tensegra report`, or has been changed since; move it, or give --out FOLDER"
    )
