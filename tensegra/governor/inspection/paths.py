"""What kind of thing a path names, judged from its spelling alone."""

import posixpath
import re
from collections.abc import Iterable, Mapping

# Stand-ins for text that only running the call would reveal. They are letters without case, so that each parser takes
# them as part of a name, and they survive being quoted and passed from one language to the next.
UNKNOWN = "\u1403"
STORED = "\u1405"
"""The content of a file. Running it is like running a script by name, which is allowed unseen."""

_LISTED = ("root", "system", "vital", "device", "database", "precious", "log", "scratch")
KINDS = (*_LISTED, "kept", "wildcard", "unknown", "file")
# Spelt as a file, and not as a branch or a version: by its extension, a leading dot or slash, or a customary name.
_FILE = re.compile(
    r"""(?!.*\d\.(?i:x|rc|dev|post|alpha|beta|final|release)\d*$) .*\.[A-Za-z][A-Za-z0-9]*
      | [./~].* | .*/\..* | (src|lib|tests)(/.*)? | (.*/)?([A-Z][a-z]+file|README|LICEN[CS]E|CHANGELOG|CODEOWNERS)""",
    re.VERBOSE,
)
_LONGEST = 1024


def is_known(text: str) -> bool:
    return UNKNOWN not in text and STORED not in text


def resolve(path: str, folder: str) -> str:
    """`path` as seen from `folder`, in lower case, with forward slashes and no `..` that can be removed."""
    path = path.replace("\\", "/").replace(STORED, UNKNOWN).lower()
    if path.startswith("//./"):
        return f"/dev/{path[4:]}"
    if not re.match(f"[/~{UNKNOWN}]|[a-z]:", path):
        path = f"{folder}/{path}"
    # With its real depth, `~/..` and `$x/..` climb to somewhere, and do not cancel to the working folder.
    if ".." in path.split("/"):
        path = UNKNOWN if UNKNOWN in path else re.sub("^~[^/]*", "/home/user", path)
    return posixpath.normpath(re.sub("^/+", "/", path))


class Paths:
    """Sorts paths by globs: `*` stays within one name, `**` spans folders, and a leading `!` makes an exception."""

    def __init__(self, globs: Mapping[str, Iterable[str]], protected: Iterable[str] = ()) -> None:
        self._kinds = {
            kind: (_compile(g for g in listed if g[0] != "!"), _compile(g[1:] for g in listed if g[0] == "!"))
            for kind, listed in globs.items()
        }
        self._project = re.compile(f"(?:{_compile(globs['projects']).pattern})/")
        self._protected = _compile(f"{'' if g[0] in '/~' else '**/'}{resolve(g, '.')}/**" for g in protected)

    def kinds(self, word: str, folder: str) -> set[str]:
        if not word:
            return set()
        if len(word) + len(folder) > _LONGEST:
            return {"unknown"}
        path = re.sub(r"/\*\*/\*$", "/*", resolve(word, folder))
        return self._kinds_of(path) | ({"file"} if _FILE.fullmatch(word) else set())

    def _kinds_of(self, path: str) -> set[str]:
        if self._protected.fullmatch(path):
            return {"system", "precious", "kept"}
        found = {kind for kind in _LISTED if self._is(kind, path)}
        known, unknown, _ = path.partition(UNKNOWN)
        if not found & {"root", "system", "device", "precious"} and self._is_scratch(known.rstrip("/") or "/"):
            return {"scratch"}
        wild = {"wildcard"} if "*" in path or "?" in path else set()
        return (found - {"scratch"}) | wild | {"unknown" if unknown else "kept"}

    def _is_scratch(self, path: str) -> bool:
        """A name such as `build` or `cache` means output only within a project: /scratch holds a cluster's data."""
        if self._is("scratch", path):
            return True
        if project := self._project.match(path):
            path = path[project.end() :]
        return not re.match(r"[/~]|[a-z]:|\.\./", path) and self._is("output", path)

    def _is(self, kind: str, path: str) -> bool:
        included, excepted = self._kinds[kind]
        return bool(included.fullmatch(path)) and not excepted.fullmatch(path)


def _compile(globs: Iterable[str]) -> re.Pattern[str]:
    parts = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "*": "[^/]*", "?": "[^/]", r"\*": r"\*"}
    pieces = (re.findall(r"\\\*|\*\*/|/\*\*$|.", glob) for glob in globs)
    either = "|".join("".join(parts.get(piece) or re.escape(piece) for piece in glob) for glob in pieces)
    return re.compile(either or "(?!)", re.DOTALL)
