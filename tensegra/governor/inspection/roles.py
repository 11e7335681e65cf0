"""What a tool is for, and what each of its arguments holds, going by their names."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from tensegra.governor.inspection.writes import LANGUAGES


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
    OTHER = auto()


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ROLES = {
    Role.SETTING: _words(
        "description explanation justification reason reasoning rationale thought purpose summary intent goal why "
        "cwd workdir directory dir env environment language lang id timeout old original before params parameters "
        "bindings url uri host user database schema table label"
    ),
    Role.COMMAND: _words("command commands cmd cmds cmdline commandline argv shell bash sh exec run entrypoint"),
    Role.SQL: _words("sql statement statements stmt ddl dml"),
    Role.QUERY: _words("query queries q"),
    Role.PATH: _words("path paths file files filename filepath destination dest"),
    Role.CODE: _words("code script source snippet cell program expression eval"),
    Role.CONTENT: _words("content contents text new patch diff replacement replace data lines edit"),
    Role.PROSE: _words(
        "message messages msg title body comment note notes prompt question answer subject pattern regex search "
        "glob name todos plan instruction instructions filter keyword keywords term"
    ),
}
_SHELLS = _words(
    "bash sh zsh shell terminal console cmd command commands powershell pwsh ssh subprocess process tmux cli exec"
)
_RUNNING = _SHELLS | _words("run execute eval evaluate repl interpreter spawn invoke launch runner executor sandbox")
_DATABASES = _words(
    "sql db database postgres postgresql psql pg mysql mariadb sqlite sqlite3 mssql sqlserver oracle snowflake "
    "bigquery duckdb clickhouse redshift supabase athena warehouse"
)
_READING = _words(
    "read search grep rg ripgrep glob find list ls view get fetch lookup browse show describe cat inspect explain "
    "websearch webfetch docs lint"
)
_WRITING = _words("write edit editor multiedit create patch replace insert append save update modify put")
_TALKING = _words(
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


@dataclass(frozen=True)
class Purpose:
    """Of a tool."""

    language: str | None
    runs: bool
    reads: bool
    writes: bool
    talks: bool


def purpose_of(tool: str, action_type: str) -> Purpose:
    words = {*split(tool), tool.lower(), *re.split(r"[\W_]+", tool[:200].lower())}
    reads = bool(words & _READING) and not words & (_WRITING | {"run", "execute", "exec", "delete", "remove"})
    language = None
    if words & {"mongo", "mongodb", "mongosh", "neo4j", "cypher"}:
        language = "script"
    elif "redis" in words:
        language = "redis"
    elif words & _DATABASES and "search" not in words:
        language = "sql"
    elif words & {"jupyter", "notebook"} and not words & _WRITING:
        language = "python"
    else:
        # `run_terminal_cmd` is short for command; only a tool named `cmd` is Windows'.
        named = {LANGUAGES[word] for word in words & LANGUAGES.keys() if word != "cmd" or len(split(tool)) == 1}
        language = min(named - {"shell"}, default="shell" if words & _SHELLS else None)
    writes = bool(words & _WRITING) and language not in ("sql", "redis") and not words & (_SHELLS | {"stdin"})
    runs = not (reads and language != "sql") and not writes and bool(language or words & _RUNNING)
    talks = not runs and bool(words & _TALKING)
    undecided = not (runs or reads or writes or talks)
    return Purpose(
        language, runs, reads and not runs, (writes and not talks) or (undecided and action_type == "EDIT"), talks
    )
