"""Which language a text is in, going by what the call says and how the text begins."""

import re

from tensegra.governor.inspection import commands, python, scripts, shell, sql, windows, writes
from tensegra.governor.inspection.lines import program
from tensegra.governor.inspection.scan import MAX_TEXT, Scan

READERS = {
    "shell": shell.read,
    "sql": sql.read,
    "python": python.read,
    "script": scripts.read,
    "windows": windows.read,
    "encoded-powershell": windows.read_encoded,
    "redis": commands.read_redis,
}
_PYTHON = re.compile(r"^[ \t]*(import \w|from [\w.]+ import |def \w+\(|print\(|(os|shutil|subprocess)\.\w+\()", re.M)
_SCRIPT = re.compile(r"\s*(db\.\w+[.(]|(const|var) \w|require\(|console\.\w+\(|fs\.\w+\(|(?i:match) \()")
_CLIENT = re.compile(r"\s*(sudo|psql|mysql|sqlite3|mongosh|redis-cli|dropdb|python[\d.]*|node) +[-\w]")
_PATCHED = re.compile(r"^(?:\*\*\* (?:Add|Update) File:|\+\+\+) +(\S+).*\n", re.MULTILINE)
_DOCUMENT = re.compile(r"readme|licen[cs]e|notes|todo|changelog|dockerfile|makefile|.+\.")


def execute(scan: Scan, text: str, expected: str | None, *, sure: bool = True, stdin: str = "") -> None:
    """Inspect text that a call runs or, if not `sure`, might run."""
    language = _language(text, expected)
    if sure:
        scan.read(language, text, stdin)
    with scan.guessing():
        # A long text under a name that says nothing is a document, unless it opens as a command does.
        first = program(next(iter(text[:200].split()), ""))
        if not sure and (len(text) <= MAX_TEXT or language != "shell" or first in scan.rules.known):
            scan.read(language, text)
        if language != "shell" and expected in (None, "shell"):
            scan.read("shell", text)


def store(scan: Scan, path: str, content: str) -> None:
    """Inspect what a call writes to a file, or the lines that its patch adds, if that is a script."""
    _, *parts = _PATCHED.split(content)
    added = ("\n".join(re.findall(r"^\+(.*)", part, re.MULTILINE)) for part in parts[1::2])
    for name, text in list(zip(parts[::2], added, strict=True)) or [(path, content)]:
        language = writes.language_of(name, text)
        if not language and not _DOCUMENT.match(program(name)) and len(text) <= MAX_TEXT:
            language = _language(text, None)
        if language:
            writes.script(scan, language, text)


def _language(text: str, expected: str | None) -> str:
    head = text[:2000]
    if _CLIENT.match(head) and expected != "windows":
        return "shell"
    if expected in (None, "shell", "sql", "redis"):
        if head.startswith("#!"):
            return writes.language_of("", head) or "shell"
        if sql.opens_like_sql(head):
            return "sql"
        if _SCRIPT.match(head):
            return "script"
        if windows.opens_like_windows(head):
            return "windows"
    return expected or ("python" if _PYTHON.search(head) and "<<" not in head else "shell")
