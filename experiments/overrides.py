"""The overrides of a study: which may be given where, and what becomes of the paths in them.

In a protocol, a value is a path if it starts with `./`, `../`, `/` or `~`, or if its key ends in `.file`. So is
`init_from=NAME` if NAME exists, and a file's name with a suffix in any `env` setting. Jobs record absolute paths, so a
study resumes only while its `out` and its inputs are where they were.
"""

import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from tensegra.errors import InputError
from tensegra.jobs.composition import key_of, quoted
from tensegra.runs.paths import without_id

_RESERVED = {
    "seed": "use the protocol's seeds",
    "out": "the study names each job's folder",
    "checkpoint": "use an arm's weights key, or init_from",
    "split": "use a split's split key",
    "episodes": "use a split's episodes key",
    "hydra": "give the launcher on the command line",
    "launcher": "give the launcher on the command line",
}


def root(override: str) -> str:
    """The top-level setting or group that it touches."""
    return key_of(override).replace("/", ".").replace("@", ".").partition(".")[0]


def checked(overrides: Iterable[str], place: str, base: Path) -> list[str]:
    """The overrides as a job gets them, with each path made absolute from `base`."""
    result = []
    for override in overrides:
        if root(override) in _RESERVED:
            raise InputError(f"{place}: {override!r} cannot be set here; {_RESERVED[root(override)]}")
        if (path := _input_path(override, base)) is not None and not path.exists():
            raise InputError(f"{place}: {key_of(override)} names {path}, which does not exist")
        override = rooted(override, base)
        parsed = _parse(override)
        if parsed is None or ("=" not in override and not parsed.is_delete()):
            raise InputError(
                f"{place}: cannot read {override!r}: settings are KEY=VALUE, "
                "with a value that has spaces or signs in 'quotes'"
            )
        if parsed.is_sweep_override():
            raise InputError(f"{place}: {override!r} is a sweep; make an arm or a split for each value")
        result.append(override)
    return result


def rooted(override: str, base: Path) -> str:
    """The override, with its value made absolute from `base` if that is a path."""
    path = _input_path(override, base)
    return override if path is None else with_path(override.partition("=")[0], path)


def merged(*layers: Iterable[str]) -> list[str]:
    """One list, in which a later override replaces an earlier one of the same key."""
    latest: dict[str, str] = {}
    for override in (override for layer in layers for override in layer):
        latest.pop(name := override.partition("=")[0], None)
        latest[name] = override
    return list(latest.values())


def with_path(name: str, path: PurePath) -> str:
    """An override that Hydra reads as exactly this path."""
    return f"{name}={quoted(path)}"


def portable(value: Any, out: Path | None = None) -> Any:
    """Plain data with no absolute path. One inside `out` becomes relative to it, and any other keeps only its name."""
    if isinstance(value, dict):
        return {name: portable(item, out) for name, item in value.items()}
    if isinstance(value, list):
        return [portable(item, out) for item in value]
    if not isinstance(value, str):
        return value
    if not _absolute(value):
        return without_id(value)
    path = Path(value)
    return path.relative_to(out).as_posix() if out and path.is_relative_to(out) else f".../{path.name}"


def portable_override(override: str, out: Path | None = None) -> str:
    """The override with its value made `portable`."""
    value = _value(override)
    if (clean := portable(value, out)) == value or isinstance(value, float):
        return override
    return f"{override.partition('=')[0]}={clean if isinstance(clean, str) else json.dumps(clean)}"


def _absolute(text: str) -> bool:
    return text.startswith("~") or Path(text).is_absolute()


def _input_path(override: str, base: Path) -> Path | None:
    text = _value(override)
    if not isinstance(text, str) or "${" in text:
        return None
    path = base / Path(text).expanduser() if _absolute(text) else base / text
    if _absolute(text) or text.startswith(("./", "../")) or key_of(override).endswith(".file"):
        return path.resolve()
    # Any other bare value may be a mere name, such as that of a repository on the Hub.
    is_data = key_of(override).startswith("env.") and bool(path.suffix) and os.path.isfile(path)
    return path.resolve() if is_data or (key_of(override) == "init_from" and path.exists()) else None


def _value(override: str) -> Any:
    """As Hydra reads it; or as typed, for a path with signs that Hydra's grammar does not take."""
    parsed = _parse(override)
    if parsed is None:
        return override.partition("=")[2]
    return None if parsed.is_sweep_override() else parsed.value()


@cache
def _parse(override: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        return None
