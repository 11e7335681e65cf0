"""The exception that means "the caller made a mistake", and the phrases that every package words alike."""

import json
import os
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from urllib.parse import urlsplit


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The command line prints it as one line, with no traceback."""


class LaterFormatError(InputError):
    """The file is sound, so no caller should call it damaged or advise its removal."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The likely spelling, or else every valid one."""
    names = list(known)
    close = get_close_matches(name, names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 seed` or `1,000 seeds`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def install_command(extra: str) -> str:
    """Tensegra is on no index, so the command names the folder, wheel or repository that it was installed from."""
    # Imported here, since every other module imports this one.
    from importlib.metadata import distributions
    from urllib.request import url2pathname

    records = filter(None, (found.read_text("direct_url.json") for found in distributions(name="tensegra")))
    origin = json.loads(next(records, "{}"))
    url = origin.get("url", "file:")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if not url.startswith("file:"):
        return f"pip install {shlex.quote(f'tensegra[{extra}] @ {url}')}"
    if not os.path.exists(path := url2pathname(urlsplit(url).path)):
        return f"pip install '/path/to/tensegra[{extra}]'"
    editable = origin.get("dir_info", {}).get("editable", False)
    return f"pip install {'-e ' * editable}{shlex.quote(f'{path}[{extra}]')}"


def check_format(source: object, found: object, newest: int) -> int:
    """The version of a stored format, which may be text. Every version up to the newest opens, and no later one."""
    if type(found) is str and found.isascii() and found.isdigit() and len(found) < 10:
        found = int(found)
    if type(found) is not int or found < 1:
        given = "no format version" if found is None else f"format {found!r:.60}"
        raise InputError(f"{source} has {given}, and this Tensegra expects `format: {newest}`")
    if found > newest:
        raise LaterFormatError(f"{source} has format {found}, and this Tensegra reads up to {newest}; upgrade Tensegra")
    return found
