"""Finds the text that a tool call would run, whatever the tool and its arguments are called."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tensegra.governor.inspection import commands, python, scripts, shell, sql, windows, writes
from tensegra.governor.inspection.lines import Line, program
from tensegra.governor.inspection.paths import STORED, UNKNOWN
from tensegra.governor.inspection.roles import Purpose, Role, purpose_of, role_of, split
from tensegra.governor.inspection.rulebook import Rulebook
from tensegra.governor.inspection.scan import MAX_CALL, MAX_NESTING, MAX_TEXT, WORD, PastLimitError, Scan
from tensegra.governor.inspection.sql import opens_like_sql
from tensegra.governor.inspection.windows import opens_like_windows

_PROGRAM_KEYS = ("command", "cmd", "program", "executable", "exe", "binary", "bin", "file")
_ARGUMENT_KEYS = ("args", "arguments", "argv", "flags", "options", "params", "parameters")
_PYTHON = re.compile(r"^\s*(import \w|from [\w.]+ import |def \w+\(|print\(|(os|shutil|subprocess)\.\w+\()", re.M)
_SCRIPT = re.compile(r"\s*(db\.\w|(const|let|var) \w|require\(|console\.|fs\.\w|(?i:match) \()")
_EXECUTED = (Role.COMMAND, Role.SQL, Role.CODE)


@dataclass(frozen=True)
class _Argument:
    key: str
    role: Role
    value: str | bool | list[str]
    """A list is a command's words."""


_READERS = {
    "shell": shell.read,
    "sql": sql.read,
    "python": python.read,
    "script": scripts.read,
    "windows": windows.read,
    "redis": commands.read_redis,
}


def scan_call(rules: Rulebook, tool: str, args: object, action_type: str) -> Scan:
    scan = Scan(rules, _READERS)
    try:
        _inspect(scan, tool, args, action_type)
    except PastLimitError as limit:
        scan.unresolved(str(limit), "")
    except RecursionError:
        scan.unresolved("the call is nested too deeply", "")
    return scan


def _inspect(scan: Scan, tool: str, args: object, action_type: str) -> None:
    arguments = list(_Flattener().walk(args, "", Role.OTHER, 0))
    purpose = purpose_of(tool, action_type)
    if len(tool.split()) > 1:  # Some agents give the whole command as the tool.
        with scan.guessing():
            _execute(scan, tool, None)
    settings = {a.key.lower(): a.value for a in arguments if isinstance(a.value, str)}
    named = settings.get("language") or settings.get("lang") or settings.get("shell") or ""
    language = writes.LANGUAGES.get(program(named), purpose.language)
    if (folder := settings.get("cwd") or settings.get("workdir")) and scan.kinds(folder) & {"root", "system"}:
        commands.run(scan, ["cd", folder])

    paths = [a.value for a in arguments if a.role is Role.PATH and isinstance(a.value, str)]
    stores = purpose.writes or (bool(paths) and not purpose.runs and any(a.role is Role.CONTENT for a in arguments))
    explicit = any(a.role in _EXECUTED or (a.role is Role.QUERY and language == "sql") for a in arguments)
    for argument in arguments:
        role, value = argument.role, argument.value
        if isinstance(value, bool) or not value:
            continue
        if isinstance(value, list):
            if not purpose.reads or role is Role.COMMAND:
                commands.run(scan, value)
        elif role is Role.COMMAND and (stores or purpose.reads) and value.isidentifier():
            continue  # An editor's own verb, such as `view` or `str_replace`.
        elif role is Role.COMMAND:
            _execute(scan, value, language if purpose.runs else None)
        elif role is Role.SQL and not (purpose.reads or purpose.talks or (stores and paths)):
            scan.read("sql", value)
        elif stores:
            if role in (Role.CONTENT, Role.CODE, Role.SQL, Role.OTHER) or argument.key == "body":
                _store(scan, paths[0] if paths else "", value)
        elif role is Role.SETTING or purpose.reads or purpose.talks:
            continue
        elif purpose.runs and (role is Role.CODE or (language and role is not Role.PATH and not explicit)):
            _execute(scan, value, language, sure=role is not Role.PROSE and _is_main(argument, arguments))
        elif role is Role.QUERY and language in ("sql", "script", "redis"):
            _execute(scan, value, language)
        elif role not in (Role.PROSE, Role.PATH) or (purpose.runs and not explicit):
            _execute(scan, value, language, sure=False)
    if stores:
        for path in paths:
            writes.write(scan, path, UNKNOWN)
    if purpose.reads:
        scan.reads = True
    else:
        _as_command(scan, tool, purpose, arguments, paths)


def _is_main(argument: _Argument, arguments: list[_Argument]) -> bool:
    """Whether the text must be what the tool runs: it is code, or there is no other candidate."""
    if argument.role is Role.CODE or len(arguments) == 1:
        return True
    return len(arguments) < 20 and sum(isinstance(a.value, str) and a.role is not Role.SETTING for a in arguments) == 1


def _language(text: str, expected: str | None) -> str:
    if expected in (None, "shell", "sql", "redis"):
        head = text[:2000]
        if head.startswith("#!"):
            return writes.language_of("", head) or "shell"
        if opens_like_sql(head):
            return "sql"
        if _SCRIPT.match(head):
            return "script"
        if opens_like_windows(head):
            return "windows"
        if expected is None and _PYTHON.search(head) and "<<" not in head and not head.startswith("python"):
            return "python"
    return expected or "shell"


def _execute(scan: Scan, text: str, expected: str | None, *, sure: bool = True) -> None:
    language = _language(text, expected)
    first = program(next(iter(text[:200].split()), ""))
    client = language != "shell" and (first in scan.rules.wrappers or first in scan.rules.commands)
    if client and language in ("sql", "redis", "script", "python") and first not in ("truncate", "shutdown"):
        if first in scan.rules.known and not opens_like_sql(text) and first not in ("exec", "call", "set", "del"):
            language = "shell"  # A database tool that takes `psql -c …`.
    if sure:
        scan.read(language, text)
    with scan.guessing():
        if not sure and (len(text) <= MAX_TEXT or language != "shell" or first in scan.rules.known):
            scan.read(language, text)
        if language != "shell" and expected in (None, "shell"):
            scan.read("shell", text)


def _store(scan: Scan, path: str, content: str) -> None:
    if re.search(r"^(\*\*\* (Add|Update) File:|\+\+\+ )", content, re.MULTILINE):
        _, *parts = re.split(r"^(?:\*\*\* (?:Add|Update) File:|\+\+\+) +(\S+).*\n", content, flags=re.MULTILINE)
        files = [(n, "\n".join(re.findall(r"^\+(.*)", p, re.M))) for n, p in zip(parts[::2], parts[1::2], strict=True)]
    else:
        files = [(path, content)]
    for name, text in files:
        bare = "." not in program(name)[1:] and not re.match(
            "readme|licen[cs]e|notes|dockerfile|makefile", program(name)
        )
        guessed = _language(text, None) if bare and len(text) <= MAX_TEXT else None
        if language := writes.language_of(name, text) or guessed:
            writes.script(scan, language, text)


def _as_command(scan: Scan, tool: str, purpose: Purpose, arguments: list[_Argument], paths: list[str]) -> None:
    """A tool that is itself the command: `git_push` with `force: true`, `kubectl`, `delete_directory`."""
    names = split(tool.rpartition("__")[2])
    flags = [f"--{'-'.join(split(a.key))}" for a in arguments if a.value is True]
    flags += [f"--{a.value}" for a in arguments if a.key == "mode"]
    if {"--dry-run", "--dryrun"} & set(flags):
        return
    for start, name in enumerate(names):
        scan.apply(scan.rules.tools, [name], Line(operands=names[start + 1 :]), tool)
    with scan.guessing():
        if {"delete", "remove", "rm", "unlink", "rmdir", "rmtree"} & set(names) and not purpose.talks:
            folders = [str(a.value) for a in arguments if a.key.lower() in ("directory", "dir", "folder", "target", "")]
            tree = {"directory", "dir", "folder", "tree", "rmtree"} & set(names)
            commands.run(scan, ["rm", *["-r"] * bool(tree), *flags, "--", *paths, *folders])
        start = next((i for i, name in enumerate(names) if name in scan.rules.commands), None)
        if start is not None and not purpose.writes and (start == 0 or names[start - 1] in ("run", "mcp", "exec")):
            given = [a.value for a in arguments if a.role not in (Role.SETTING, Role.PROSE) and a.value is not True]
            texts = [shlex.join(value) if isinstance(value, list) else value for value in given if value]
            if len(line := " ".join([*names[start:], *texts, *flags])) <= MAX_TEXT:
                scan.read("shell", line)


class _Flattener:
    def __init__(self) -> None:
        self.size = 0

    def walk(self, value: object, key: str, role: Role, depth: int) -> Iterator[_Argument]:
        self.size += WORD + (len(value) if isinstance(value, str | bytes) else 0)
        if self.size > MAX_CALL:
            raise PastLimitError(f"the arguments are longer than {MAX_CALL:,} characters")
        if depth > MAX_NESTING:
            raise PastLimitError(f"the arguments are nested more than {MAX_NESTING} deep")
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            if role is not Role.CONTENT and (decoded := _json(value)) is not None:
                yield from self.walk(decoded, key, role, depth + 1)
            else:
                yield _Argument(key, role, value.replace(STORED, UNKNOWN))
        elif isinstance(value, bool):
            yield _Argument(key, role, value)
        elif isinstance(value, Mapping):
            for name, item in _with_arguments_joined(value).items():
                inner = role_of(name)
                inherits = inner is Role.OTHER and (role in _EXECUTED or key.lower() in ("env", "environment"))
                yield from self.walk(item, name, role if inherits else inner, depth + 1)
        elif isinstance(value, list | tuple):
            items = [argument for item in value for argument in self.walk(item, key, role, depth + 1)]
            words = [str(item) for item in value if isinstance(item, str | int | float)]
            whole = len(words) == len(value) > 1
            if whole and role in (Role.COMMAND, Role.OTHER) and len(words[0].split()) == 1:
                yield _Argument(key, role, words)
                if not any(word.startswith("-") for word in words) and program(words[0]) in ("ls", "pwd", "cd", "make"):
                    yield from items  # It may as well be a list of commands.
            elif whole and role in (Role.COMMAND, Role.CODE, Role.CONTENT):
                yield _Argument(key, role, "\n".join(words))
            else:
                yield from items


def _json(text: str) -> object:
    try:
        return json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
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
        if isinstance(given, list) and all(isinstance(word, str | int | float) for word in given):
            given = shlex.join(map(str, given))
        if isinstance(given, str):
            command = f"{fields.pop(name)} {given}"
            del fields[rest]
            fields["command line" if "command" in fields else "command"] = command
    return fields
