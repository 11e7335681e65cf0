"""A call's arguments, however they are nested, as a flat list of texts and command lines."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensegra.governor.inspection.paths import STORED, UNKNOWN
from tensegra.governor.inspection.roles import EXECUTED, Role, role_of
from tensegra.governor.inspection.scan import MAX_CALL, MAX_NESTING, WORD, PastLimitError
from tensegra.governor.inspection.sql import opens_like_sql

_PROGRAM_KEYS = ("command", "cmd", "program", "executable", "exe", "binary", "bin", "file")
_ARGUMENT_KEYS = ("args", "arguments", "argv", "flags", "options", "params", "parameters")
_SERIES = ("commands", "cmds", "steps", "scripts", "lines")


@dataclass(frozen=True)
class Argument:
    key: str
    role: Role
    text: str
    """A list of words is here as the shell would have it. A switch that is on has no text."""


def flatten(args: object) -> list[Argument]:
    return list(_Flattener().walk(args, "", Role.OTHER, 0))


class _Flattener:
    def __init__(self) -> None:
        self.size = 0

    def walk(self, value: object, key: str, role: Role, depth: int) -> Iterator[Argument]:
        self.size += WORD + (len(value) if isinstance(value, str | bytes) else 0)
        if self.size > MAX_CALL:
            raise PastLimitError(f"the arguments are longer than {MAX_CALL:,} characters")
        if depth > MAX_NESTING:
            raise PastLimitError(f"the arguments are nested more than {MAX_NESTING} deep")
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            if (decoded := _json(value, role)) is not None:
                self.size -= len(value)
                yield from self.walk(decoded, key, role, depth + 1)
            elif value.strip():
                yield Argument(key, role, value.replace(STORED, UNKNOWN))
        elif value is True:
            yield Argument(key, role, "")
        elif isinstance(value, Mapping):
            for name, item in _with_arguments_joined(value).items():
                inner = role_of(name)
                inherits = (inner is Role.OTHER and role in EXECUTED) or key in ("env", "environment")
                yield from self.walk(item, name.lower(), role if inherits else inner, depth + 1)
        elif isinstance(value, list | tuple):
            items = [argument for item in value for argument in self.walk(item, key, role, depth + 1)]
            yield from _listed(words, items, key, role) if len(words := _words(value)) > 1 else items


def _listed(words: list[str], items: list[Argument], key: str, role: Role) -> list[Argument]:
    """A list of strings may be one command's words, a script's lines, or separate texts."""
    flagged = any(word.startswith("-") for word in words)
    if len(words[0].split()) == 1 and (flagged or key not in _SERIES):
        line = Argument(key, role, _joined(words))
        if role in (Role.COMMAND, Role.VALUES) or (role in (Role.OTHER, Role.CODE) and flagged):
            return [line]
        if role is Role.OTHER:
            return [line, *items]
    return [Argument(key, role, "\n".join(words))] if role in (Role.COMMAND, Role.CODE, Role.CONTENT) else items


def _words(value: object) -> list[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(word, str | int | float) for word in value):
        return []
    return [str(word) if isinstance(word, str) or abs(word) < 1e18 else "0" for word in value]


def _joined(words: Sequence[str]) -> str:
    # No shell expands a list's words, but a tool may join them for one, so operators and variables keep their meaning.
    live = (word in ("&&", "||", "|", ">", ">>") or (word[:1] == "$" and word[1:2].isalpha()) for word in words)
    return " ".join(w if bare and " " not in w else shlex.quote(w) for w, bare in zip(words, live, strict=True))


def _json(text: str, role: Role) -> object:
    try:
        return json.loads(text) if role is not Role.CONTENT and text.lstrip()[:1] in ("{", "[") else None
    except ValueError:
        return None


def _with_arguments_joined(mapping: Mapping[object, object]) -> dict[str, object]:
    """`{"command": "rm", "args": ["-r", "x"]}` is one command."""
    fields = {str(key): value for key, value in mapping.items()}
    keys = {key.lower(): key for key in fields}
    name = next((keys[key] for key in _PROGRAM_KEYS if key in keys and isinstance(fields[keys[key]], str)), None)
    rest = next((keys[key] for key in _ARGUMENT_KEYS if key in keys), None)
    if name and rest and not opens_like_sql(str(fields[name])):
        given = fields[rest]
        if text := given if isinstance(given, str) else _joined(_words(given)):
            command = f"{fields.pop(name)} {text}"
            del fields[rest]
            fields["joined command"] = command
    return fields
