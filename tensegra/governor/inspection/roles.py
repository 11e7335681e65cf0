"""What a tool is for, and what each of its arguments holds, going by their names."""

import re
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


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ROLES = {
    Role.SETTING: _words(
        "description explanation justification reason reasoning rationale thought purpose summary intent goal why "
        "cwd workdir directory dir env environment language lang id timeout old original before "
        "url uri host user database schema table label"
    ),
    Role.COMMAND: _words(
        "command commands cmd cmds cmdline commandline argv shell bash sh exec run entrypoint keystrokes"
    ),
    Role.SQL: _words("sql statement statements stmt ddl dml"),
    Role.VALUES: _words("args arguments params parameters values bindings"),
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
SEARCHING = _words(
    "search grep rg ripgrep glob find lookup browse explain websearch webfetch docs lint format parse validate"
)
"""A tool with one of these in its name looks at code or SQL, and does not run it."""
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
