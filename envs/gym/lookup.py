"""From an id to a Gymnasium registration, without letting a stored config choose what is imported or opened."""

import shlex
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from tensegra.errors import InputError, install_command


def look_up(full_id: str, kwargs: Mapping[str, Any], trusted: bool) -> EnvSpec:
    """The registration of `id` or `module:id`. Unless `trusted`, nothing is imported and no argument may be text."""
    module, _, name = full_id.rpartition(":")
    if not trusted and (text := [key for key, value in kwargs.items() if _has_text(value)]):
        # A constructor may take text as a module to import or a pickle to load.
        raise _untrusted(f"passes text to {full_id!r} as {text[0]!r}", full_id, " and its +env.kwargs.NAME=VALUE")
    try:
        return _registration(name)
    except gymnasium.error.Error as error:
        if not trusted:
            raise _untrusted(f"names {full_id!r}, which is not registered with Gymnasium", full_id, "") from None
        if not module:
            raise InputError(f"unknown Gymnasium id {name!r}: {error} A package's own need env.id=MODULE:ID") from None
    try:
        import_module(module)
    except (ImportError, TypeError) as error:
        cure = f"; {install_command('bench')}" if module.partition(".")[0] == "popgym" else ""
        raise InputError(f"cannot import {module!r} for env.id={full_id}: {error}{cure}") from None
    try:
        return _registration(name)
    except gymnasium.error.Error as error:
        raise InputError(f"unknown Gymnasium id {name!r}, even after importing {module}: {error}") from None


def _registration(name: str) -> EnvSpec:
    namespace, stem, version = parse_env_id(name)
    return gymnasium.spec(
        get_env_id(namespace, stem, find_highest_version(namespace, stem) if version is None else version)
    )


def _has_text(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_text, value))
    return not (value is None or isinstance(value, int | float))


def _untrusted(fault: str, full_id: str, more: str) -> InputError:
    return InputError(
        f"a stored config {fault}, and stored configs may not load code. If you trust it, give "
        f"env=gymnasium env.id={shlex.quote(full_id)}{more} yourself (in Python, trusted=True)"
    )
