"""What makes a run the run that it is: its settings, its input files, and the code that ran it."""

import hashlib
import json
import platform
import re
import sys
from collections.abc import Collection, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

from tensegra.runs.paths import shareable
from tensegra.runs.source import own_checkout, source_files

_LIBRARIES = ("tensegra", "torch", "numpy", "scipy", "einops", "gymnasium", "hydra-core", "safetensors")
_EXTRAS = ("transformers",)
_INCIDENTAL = ("out", "device", "threads", "launcher", "jobs_per_device", "logger", "save_every", "trust_code")
_MOST_NAMED = 3


def config_hash(config: Mapping[str, Any]) -> str:
    """A hash of the settings that decide a result: not of where it runs, is kept or is shown."""
    return _hash(_decisive(config))


def is_incidental(key: str) -> bool:
    """Whether a setting, as an override names it, says where or how a job runs, and so decides no result."""
    return re.split(r"[./@]", key)[0] in (*_INCIDENTAL, "hydra")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with their keys joined by dots."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def identity(
    verb: str, config: Mapping[str, Any], inputs: Mapping[str, str], *, plugins: Collection[str] = (), **details: Any
) -> dict[str, Any]:
    """The content of `run.json`.

    `inputs` maps each setting that names an input to that input's hash. `plugins` are the other packages whose parts
    the run uses. `details` are recorded, and never compared.
    """
    config, files = shareable(config), source_files()
    libraries = (*_LIBRARIES, *(name for name in _EXTRAS if name in sys.modules))
    return {
        "verb": verb,
        "config": {name: value for name, value in config.items() if name != "out"},
        "config_hash": config_hash(config),
        "inputs": dict(inputs),
        "source_hash": _hash(files),
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in libraries}},
        **details,
        "source": {**own_checkout(), "files": files, "plugins": source_files(plugins)},
    }


def difference(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """Why these are the identities of two runs, as a clause; None if they are of one."""
    if held.get("verb") != wanted["verb"]:
        return f"its command is `tensegra {held.get('verb')}`"
    before, now = (_flat(_decisive(shareable(run.get("config", {})))) for run in (held, wanted))
    if before != now:
        changes = [
            f"{name} is {before.get(name, 'unset')} there and {now.get(name, 'unset')} here"
            for name in _changed(before, now)
        ]
        return f"its settings differ: {_listed(changes)}"
    if names := _changed(held.get("inputs", {}), wanted["inputs"]):
        files = [f"{name}={now[name]}" if name in now else name for name in names]
        return f"its input files have changed since: {_listed(files)}"
    known = held.get("source", {})
    files = [
        file for kind in ("files", "plugins") if kind in known for file in _changed(known[kind], wanted["source"][kind])
    ]
    if files or held.get("source_hash") != wanted["source_hash"]:
        return "the source code has changed since" + (f": {_listed(files)}" if files else "")
    return None


def _decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in _INCIDENTAL}


def _hash(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _flat(config: Mapping[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value, ensure_ascii=False) for key, value in flatten(config).items()}


def _changed(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**now, **before} if before.get(name) != now.get(name)]


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


_version = cache(version)
