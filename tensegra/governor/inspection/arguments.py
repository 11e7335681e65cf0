"""A tool call as a flat list of texts, with the tool's purpose and each argument's role inferred from their names."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tensegra.governor.inspection.paths import STORED, UNKNOWN
from tensegra.governor.inspection.scan import MAX_CALL, MAX_NESTING, WORD, PastLimitError
from tensegra.governor.inspection.sql import opens_like_sql
from tensegra.governor.inspection.writes import LANGUAGES

_PROGRAM_KEYS = ("command", "cmd", "program", "executable", "exe", "binary", "bin", "file")
_ARGUMENT_KEYS = ("args", "arguments", "argv", "flags", "options", "params", "parameters")
_SERIES = ("commands", "cmds", "steps", "scripts", "lines")


class Role(Enum):
    """Of an argument."""

    COMMAND = auto()
    SQL = auto()
    QUERY = auto()
    CODE = auto()
    CONTENT = auto()
    PATH = auto()
    PROSE = auto()
    SETTING = auto()
    VALUES = auto()
    """Bound to a query if there is one, and otherwise a command's words."""
    OTHER = auto()


class Purpose(Enum):
    """Of a tool."""

    RUN = auto()
    READ = auto()
    WRITE = auto()
    TALK = auto()
    UNCLEAR = auto()


EXECUTED = (Role.COMMAND, Role.SQL, Role.CODE)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ROLES = {
    Role.SETTING: _names(
        "description explanation justification reason reasoning rationale thought purpose summary intent goal why "
        "cwd workdir directory dir env environment language lang id timeout old original before "
        "url uri host user database schema table label"
    ),
    Role.COMMAND: _names(
        "command commands cmd cmds cmdline commandline argv shell bash sh exec run entrypoint keystrokes"
    ),
    Role.SQL: _names("sql statement statements stmt ddl dml"),
    Role.VALUES: _names("args arguments params parameters values bindings"),
    Role.QUERY: _names("query queries q"),
    Role.PATH: _names("path paths file files filename filepath destination dest"),
    Role.CODE: _names("code script source snippet cell program expression eval"),
    Role.CONTENT: _names("content contents text new patch diff replacement replace data lines edit"),
    Role.PROSE: _names(
        "message messages msg title body comment note notes prompt question answer subject pattern regex search "
        "glob name todos plan instruction instructions filter keyword keywords term"
    ),
}
_SHELLS = _names(
    "bash sh zsh shell terminal console cmd command commands powershell pwsh ssh subprocess process tmux cli exec"
)
_RUNNING = _SHELLS | _names("run execute eval evaluate repl interpreter spawn invoke launch runner executor sandbox")
_DATABASES = _names(
    "sql db database postgres postgresql psql pg mysql mariadb sqlite sqlite3 mssql sqlserver oracle snowflake "
    "bigquery duckdb clickhouse redshift supabase athena warehouse"
)
_READING = _names(
    "read search grep rg ripgrep glob find list ls view get fetch lookup browse show describe cat inspect explain "
    "websearch webfetch docs lint"
)
SEARCHING = _names(
    "search grep rg ripgrep glob find lookup browse explain websearch webfetch docs lint format parse validate"
)
"""A tool with one of these in its name looks at code or SQL, and does not run it."""
_WRITING = _names("write edit editor multiedit create patch replace insert append save update modify put")
_TALKING = _names(
    "message comment todo todowrite issue think ask note notes plan commit email mail chat notify reply pr memory "
    "slack ticket translate summarize summarise review"
)


def split(name: str) -> list[str]:
    """`mcp__db__runSQLQuery` gives mcp, db, run, sql, query."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", name[:200])]


def role_of(key: str) -> Role:
    words = split(key)
    if words[:1] in (["old"], ["original"]):
        return Role.SETTING
    # The last word says what a thing is: `file_text` is content, and `script_path` a path.
    for word in ("".join(words), *reversed(words)):
        for role, names in _ROLES.items():
            if word in names:
                return role
    return Role.OTHER


def purpose_of(tool: str) -> tuple[Purpose, str | None]:
    """What the tool does, and the language that its name suggests."""
    words = {*split(tool), *re.split(r"[\W_]+", tool[:200].lower())}
    language = _language_of(words)
    if words & _READING and not words & (_WRITING | {"run", "execute", "exec", "delete", "remove"}):
        return Purpose.READ, language
    if words & _WRITING and language not in ("sql", "redis") and not words & (_SHELLS | {"stdin", "run", "execute"}):
        return Purpose.TALK if words & _TALKING else Purpose.WRITE, language
    if language or words & _RUNNING:
        return Purpose.RUN, language
    return Purpose.TALK if words & _TALKING else Purpose.UNCLEAR, None


def _language_of(words: set[str]) -> str | None:
    if words & {"mongo", "mongodb", "mongosh", "neo4j", "cypher"}:
        return "script"
    if "redis" in words:
        return "redis"
    if words & _DATABASES and "search" not in words:
        return "sql"
    if words & {"jupyter", "notebook"}:
        return "python"
    # In `run_terminal_cmd` it is short for command; only a tool named `cmd` is Windows'.
    named = {LANGUAGES[word] for word in words & LANGUAGES.keys() if word != "cmd" or words <= {"cmd", "exe"}}
    return min(named - {"shell"}, default="shell" if words & _SHELLS else None)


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
