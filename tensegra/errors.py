"""The one exception that means "the caller made a mistake", and the refusals that every package words alike."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The command line prints it as one line, with no traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The likely spelling, or else every valid one."""
    names = list(known)
    close = get_close_matches(name, names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"


def install_command(extra: str) -> str:
    """pip takes an extra's requirements from the Tensegra that is installed, wherever that came from."""
    return f"pip install 'tensegra[{extra}]'"


def check_format(source: object, found: object, newest: int) -> int:
    """The version of a stored format, which may be text. Every version up to the newest opens, and no later one."""
    if type(found) is str and found.isascii() and found.isdigit() and len(found) < 10:
        found = int(found)
    if type(found) is not int or found < 1:
        given = "no format version" if found is None else f"format {found!r:.60}"
        raise InputError(f"{source} has {given}, and this Tensegra expects `format: {newest}`")
    if found > newest:
        raise InputError(f"{source} has format {found}, and this Tensegra reads up to {newest}; upgrade Tensegra")
    return found
