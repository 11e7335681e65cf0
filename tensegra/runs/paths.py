"""Keeping a machine's paths out of what is stored, and finding the files again.

A stored setting holds an alias, `.../ID/NAME`, in place of an absolute path. ID is a short hash of the path, and a list
in the user's state folder leads back from it. Nothing here imports torch.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from tensegra.errors import InputError
from tensegra.runs.files import file_hash, write_atomically

_ALIAS = re.compile(r"^\.\.\./(?P<id>[0-9a-f]{12})/(?P<name>.+)")
_PART = r"""[^\s/\\'",;:)\]}]+"""
_PATH_IN_TEXT = re.compile(
    rf"(?:(?<=://)|(?<![\w.:/\\)\]}}~-]))(?:(?:~\w*)?(?:/{_PART}){{2,}}|[A-Za-z]:(?:[/\\]+{_PART})+)"
)
# Every run's checkpoint has the same name, so its alias keeps the run's too, or the run's place in a study.
_CHECKPOINT = re.compile(r"/((?:train/[^/]+/seed\d+|[^/]+)/checkpoint)$")
_NEAREST = 3


def shareable(settings: Any) -> Any:
    """Plain data with an alias for each path that names this machine."""
    return _mapped(settings, lambda text, _: _alias(text) if _names_machine(text) else text)


def redact(text: str, settings: Any = None) -> str:
    """A message or an argument, with aliases for the paths in `settings`, and any other path cut to `.../NAME`."""
    for path in sorted(_paths(settings), key=len, reverse=True):
        text = re.sub(rf"{re.escape(path)}(?![\w.-])", _alias(path).replace("\\", r"\\"), text)
    for folder in (Path.home(), Path.cwd()):  # These may have spaces in them, at which the pattern would stop.
        if len(folder.parts) > 2:
            text = re.sub(rf"(?<![\w.]){re.escape(str(folder))}(?![\w.-])", "/.../...", text)
    return _PATH_IN_TEXT.sub(lambda found: f".../{PurePath(found[0]).name}".replace(".../...", "..."), text)


def without_id(text: str) -> str:
    """An alias as `.../NAME`, which is the same on every machine."""
    return _ALIAS.sub(r".../\g<name>", text)


def remember(settings: Any) -> None:
    """List the paths in `settings`, so that their aliases lead back to them. Failing that, `locate` searches."""
    for text in _paths(settings):
        entry = _list() / _id(text)
        with suppress(OSError):
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(entry, os.fsencode(_absolute(text)))


def recalled(text: str) -> str:
    """The path that an alias was made from, if this machine has listed it. Otherwise the text as it is."""
    if alias := _ALIAS.fullmatch(text):
        with suppress(OSError):
            return os.fsdecode((_list() / alias["id"]).read_bytes())
    return text


def best_known(settings: Any) -> Any:
    """`settings` with each alias `recalled` or else cut to its name, for a caller that searches and checks hashes."""
    return _mapped(settings, lambda text, _: _name(recalled(text)))


def places(text: str, near: Path | None) -> Iterator[Path]:
    """What exists of the places where a stored path or alias may be now. The caller checks what it finds there.

    The first is where it was. Then ever shorter ends of its path are tried under the working folder, `near` and each
    folder above that. Last come the folders directly in the working folder, `near` and the three above it.
    """
    path = Path(os.path.expanduser(best_known(text)))
    ends = [Path(*path.parts[start:]) for start in range(1, len(path.parts))] if path.is_absolute() else [path]
    tops = [Path.cwd(), *([near, *near.resolve().parents] if near else ())]
    yield from filter(os.path.exists, dict.fromkeys([tops[0] / path, *(top / end for end in ends for top in tops)]))
    for top in tops[: 2 + _NEAREST]:
        with suppress(OSError):
            yield from filter(os.path.exists, (folder / end for folder in sorted(top.iterdir()) for end in ends))


def locate(settings: Any, near: Path | None = None, hashes: Mapping[str, str] | None = None, prefix: str = "") -> Any:
    """`settings` with a path for each alias. A file that has moved must still have the hash listed for its setting.

    What has no hash must be where it was, or in the working folder.
    """

    def find(text: str, setting: str) -> str:
        if not _ALIAS.fullmatch(text):
            return text
        digest = (hashes or {}).get(setting)
        for place in places(text, near):
            if _alias(str(place)) == text or (os.path.isfile(place) and file_hash(place) == digest):
                return str(place)
            if place == Path.cwd() / _name(text) and digest is None:
                return str(place)
        # A checkpoint fixes its agent's options.
        other = "" if setting.startswith("agent.") else f", or give {setting}=PATH"
        raise InputError(f"cannot find {setting}={text}; put it in the working folder as {_name(text)}{other}")

    return _mapped(settings, find, prefix)


def _mapped(value: Any, change: Callable[[str, str], str], setting: str = "") -> Any:
    if isinstance(value, str):
        return change(value, setting)
    if isinstance(value, Mapping):
        return {key: _mapped(item, change, f"{setting}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        items = [_mapped(item, change, setting) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _paths(settings: Any) -> set[str]:
    texts: dict[str, str] = {}
    _mapped(settings, lambda text, _: texts.setdefault(text, text))
    return set(filter(_names_machine, texts))


def _names_machine(text: str) -> bool:
    """A prompt such as `/ask` is no path. A relative path is kept, unless it climbs out and back in through a home."""
    path = Path(os.path.expanduser(text))
    if path.is_absolute():
        return len(path.parts) > 2 or (len(path.parts) == 2 and os.path.exists(path))
    return path.parts[:1] == ("..",) and Path.home().name in path.parts


def _alias(text: str) -> str:
    path = _absolute(text)
    name = found[1] if (found := _CHECKPOINT.search(path.as_posix())) else path.name
    return f".../{_id(text)}/{'home' if Path.home() in (path, path.parent if found else None) else name}"


def _name(text: str) -> str:
    return _ALIAS.sub(r"\g<name>", text)


def _id(text: str) -> str:
    return hashlib.sha256(os.fsencode(_absolute(text))).hexdigest()[:12]


def _absolute(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def _list() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "tensegra" / "paths"
