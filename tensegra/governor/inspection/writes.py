"""Writing a file: what is overwritten, and whether what is written is a destructive script."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from tensegra.governor.inspection.inspector import Risk
from tensegra.governor.inspection.paths import STORED, UNKNOWN, is_known, resolve
from tensegra.governor.inspection.patterns import Line
from tensegra.governor.inspection.scan import Doubt, Scan

_NAMES = {
    "shell": "sh bash zsh ksh dash fish command shell",
    "sql": "sql psql ddl",
    "python": "py python python2 python3 ipython",
    "script": "js mjs cjs ts javascript typescript node nodejs rb ruby pl perl php lua",
    "windows": "ps1 psm1 bat cmd batch powershell pwsh",
}
LANGUAGES = {name: language for language, names in _NAMES.items() for name in names.split()}
"""By file extension, interpreter or common name."""
_DISCARDED = re.compile(r"/dev/(null|stdout|stderr|tty|fd/\d+)|nul")


def language_of(path: str, content: str) -> str | None:
    if content.startswith("#!"):
        named = (LANGUAGES.get(word) for word in re.findall(r"\w+", content[:80].partition("\n")[0]))
        return next(filter(None, named), "shell")
    return LANGUAGES.get(PurePosixPath(path.lower()).suffix[1:])


def write(scan: Scan, path: str, content: str, *, append: bool = False) -> None:
    """Rules see a write as the command `>`, `>>` or, if it leaves the file empty, `:>`."""
    if _DISCARDED.fullmatch(path.lower()):
        return
    scan.acts = True
    for operator in (">>",) if append else (">",) if content.strip() else (">", ":>"):
        scan.apply(scan.rules.commands, [operator, path], Line(operands=[path]))
    before = scan.content(path) if append else ""
    scan.spend((len(before) + len(content)) // 16)
    scan.files[resolve(path, scan.folder)] = before + content
    if content.strip(f"{UNKNOWN}{STORED} \n") and (language := language_of(path, content)):
        script(scan, language, content)


def truncate(scan: Scan, path: str) -> None:
    """A redirection or `tee` empties its file as the pipeline starts, before any command in it has read that file."""
    inputs = scan.inputs[scan.pipeline_start :]
    scan.spend(len(inputs) // 16)
    if is_known(path) and not _DISCARDED.fullmatch(path) and resolve(path, scan.folder) in inputs:
        scan.apply(scan.rules.commands, ["own-input"], Line(operands=[path]), path)


def script(scan: Scan, language: str, content: str) -> None:
    """Inspect text that is stored and not run.

    A fragment need not parse. Program source deletes computed paths as a matter of course, so there only a known
    target counts; in a shell script, an unknown one is the classic accident.
    """
    start = len(scan.hits)
    with scan.subshell(elsewhere=True), scan.guessing():
        scan.read(language, content)
    counted = (Doubt.NONE, Doubt.TARGET) if language in ("shell", "windows") else (Doubt.NONE,)
    scan.hits[start:] = [
        replace(hit, risk=Risk.HIGH, doubt=Doubt.NONE, written=True)
        for hit in scan.hits[start:]
        if hit.doubt in counted and hit.rule != "unresolved" and (hit.risk >= Risk.CRITICAL or hit.written)
    ]
