"""Rule files: their schema, their loading, and the index of the built-in rules and a user's."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator

from tensegra.documents import TextLoader, read_yaml
from tensegra.errors import InputError, check_format
from tensegra.governor.inspection.inspector import Risk
from tensegra.governor.inspection.paths import Paths
from tensegra.governor.inspection.patterns import Index, Line, Pattern, parse

FORMAT = 1
MAX_FILE_BYTES = 1_000_000
MAX_FILE_NESTING = 16
Language = Literal["shell", "sql", "python", "script", "windows", "encoded-powershell", "redis"]
_FOLDER = Path(__file__).with_name("rules")


def _risk(name: object) -> Risk:
    if not isinstance(name, str) or name.strip().upper() not in Risk.__members__:
        raise ValueError(f"unknown risk {name!r}; the risks are {', '.join(Risk.__members__)}")
    return Risk[name.strip().upper()]


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text; put it in quotes")
    return value


def _expression(value: object) -> re.Pattern[str]:
    try:
        return re.compile(_text(value), re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], _ONE_OR_MANY]
Words = Annotated[tuple[str, ...], BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)]
Patterns = Annotated[tuple[Annotated[Pattern, PlainValidator(lambda text: Pattern(_text(text)))], ...], _ONE_OR_MANY]
Expressions = Annotated[tuple[Annotated[re.Pattern[str], PlainValidator(_expression)], ...], _ONE_OR_MANY]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Rule(_Entry):
    name: str = Field(min_length=1)
    why: str = Field(min_length=1)
    risk: Annotated[Risk, PlainValidator(_risk)] = Risk.DESTRUCTIVE
    command: Patterns = ()
    sql: Patterns = ()
    tool: Patterns = ()
    code: Expressions = ()
    examples: Texts = ()
    counter_examples: Texts = ()

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not (self.command or self.sql or self.tool or self.code):
            raise ValueError("a rule needs at least one of command, sql, tool and code")
        return self


class Wrapper(_Entry):
    """A program that runs a command, or text in some language, which it finds in its arguments or its input."""

    command: Patterns
    runs: Literal["command", Language] = "command"
    takes: Words = ("rest",)
    valued: Words = ()
    elsewhere: bool = False

    @model_validator(mode="after")
    def _sources_exist(self) -> Self:
        for source in self.takes:
            if not source.startswith("-") and source not in ("rest", "next", "each", "file", "input"):
                raise ValueError(f"takes {source!r}, which is not an option, rest, next, each, file or input")
        if self.runs == "command" and self.takes != ("rest",):
            raise ValueError("a wrapper that runs a command takes the rest; say which language it runs")
        return self


class RuleFile(_Entry):
    """All that a user's file may say. Nothing here can lower a risk."""

    format: Literal["1"]
    rules: tuple[Rule, ...] = ()
    wrappers: tuple[Wrapper, ...] = ()
    protected: Texts = ()


class Knowledge(_Entry):
    """What is known of programs and paths. It can make a call pass, so only the package supplies it."""

    format: Literal["1"]
    paths: dict[str, Words]
    valued: dict[str, Words]
    windows: Words
    abbreviating: Words
    filters: Patterns
    previews: Patterns
    exempt: Patterns
    read_only: Patterns
    prints: dict[Literal["stored", "input", "nothing", "setup", "folder", "paths", "temporary"], Patterns]
    functions: dict[str, Words]


Document = TypeVar("Document", RuleFile, Knowledge)


def load(path: str | os.PathLike[str], schema: type[Document]) -> Document:
    document = read_yaml(path, MAX_FILE_BYTES, _Loader)
    if not isinstance(document, dict) or "format" not in document:
        raise InputError(f"{path} is not a rule file: it needs the line `format: {FORMAT}`")
    check_format(path, document["format"], FORMAT)
    try:
        return schema.model_validate(document)
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the spelling is the better thing to report.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    cause = first.get("ctx", {}).get("error") or first["msg"].lower().replace("a valid tuple", "a list")
    if first["type"] == "extra_forbidden":
        entry: type[BaseModel] = schema if len(first["loc"]) == 1 else Rule if first["loc"][0] == "rules" else Wrapper
        cause = f"unknown key; the keys are {', '.join(entry.model_fields)}"
    place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in first["loc"])
    raise InputError(f"{path}: {place}: {cause}")


class _Loader(TextLoader):
    """Refuses what would lose a rule silently (an unquoted `!`) or multiply the work (aliases)."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) or event.tag:
            raise yaml.MarkedYAMLError(problem="quote text that begins with * or !", problem_mark=event.start_mark)
        if self._depth > MAX_FILE_NESTING:
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_FILE_NESTING} deep", problem_mark=event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


@cache
def _built_in() -> tuple[Knowledge, list[RuleFile]]:
    knowledge = _FOLDER / "knowledge.yaml"
    files = [load(path, RuleFile) for path in sorted(_FOLDER.glob("*.yaml")) if path != knowledge]
    return load(knowledge, Knowledge), files


@cache
def built_in_rules() -> "Rulebook":
    """A rulebook never changes, so inspectors with no files of their own share one."""
    return Rulebook()


class Rulebook:
    def __init__(self, rule_files: Iterable[str | os.PathLike[str]] = ()) -> None:
        known, shipped = _built_in()
        files = list(shipped)
        self.rules = {rule.name: rule for file in files for rule in file.rules}
        self.added: list[tuple[str, Rule]] = []
        for path in rule_files:
            files.append(load(path, RuleFile))
            for rule in files[-1].rules:
                if self.rules.setdefault(rule.name, rule) is not rule:
                    raise InputError(f"{path}: there is already a rule named {rule.name!r}, and none can be replaced")
                self.added.append((os.fspath(path), rule))

        rules = self.rules.values()
        self.commands = Index((pattern, rule) for rule in rules for pattern in rule.command)
        self.statements = Index((pattern, rule) for rule in rules for pattern in rule.sql)
        self.tools = Index((pattern, rule) for rule in rules for pattern in rule.tool)
        self.code = [(expression, rule) for rule in rules for expression in rule.code]
        self.wrappers = Index((p, wrapper) for file in files for wrapper in file.wrappers for p in wrapper.command)
        self.paths = Paths(known.paths, [glob for file in files for glob in file.protected])
        self.previews = Index((pattern, True) for pattern in known.previews)
        self.exempt = Index((pattern, True) for pattern in known.exempt)
        self.filters = Index((pattern, len(pattern.operands)) for pattern in known.filters)
        self.read_only = Index((pattern, True) for pattern in known.read_only)
        self.prints = Index((pattern, what) for what, patterns in known.prints.items() for pattern in patterns)
        self.functions = {name.lower(): effect for effect, names in known.functions.items() for name in names}
        self.windows = Index((Pattern(name), True) for name in known.windows)
        self._abbreviating = known.abbreviating
        self._valued = {name: options for names, options in known.valued.items() for name in names.split()}
        # Being known spares a program the guesses made about unknown ones, so a user's file must not add to this.
        described = [p for file in shipped for rule in file.rules for p in rule.command]
        described += [p for file in shipped for wrapper in file.wrappers for p in wrapper.command]
        self.known = Index((pattern, True) for pattern in (*described, *known.read_only) if pattern.programs != ["*"])

    def line(self, name: str, words: Sequence[str], valued: Iterable[str] = (), own: int | None = None) -> Line:
        line = parse(words, {*self._valued.get(name, ()), *valued}, windows=name in self.windows, own=own)
        line.abbreviating = name in self._abbreviating
        return line
