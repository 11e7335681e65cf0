"""A report as files: one HTML page that needs no other, a PDF and a CSV for each plot, and LaTeX for each table.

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

from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Report, Section
from tensegra.analysis.tables import Table, plain
from tensegra.errors import InputError
from tensegra.runs.files import file_hash, read_json, write_atomically, write_json

PAGE, FOLDER = "report.html", "report"
_VIEWER, _SCRIPTS = "tensegra.analysis.episode_viewer", ("graph.js", "viewer.js")
_MOST_COLUMNS, _MOST_DIGITS = 6, 80
"""A table with more is set smaller, and its figures may wrap."""
_TONES = {"NOT MET": "bad", "undecided": "unfinished", "unfinished": "unfinished", "met": "good"}
"""By the words that a cell ends with."""
FORMAT = 1
_LEDGER, _LOCK = ".written.json", ".lock"


def render(report: Report) -> dict[str, bytes]:
    """The content of each of a report's files, by its relative path."""
    saved = _Saved()
    parts = {
        part: [saved.section(section) for section in sections if section.blocks]
        for part, sections in (("results", report.results), ("background", report.background))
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
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, not a folder")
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
