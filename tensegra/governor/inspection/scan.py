"""The state of one inspection: what has been found, what is known of the shell, and how much work is left."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from tensegra.governor.inspection.inspector import Finding, Risk
from tensegra.governor.inspection.paths import STORED, UNKNOWN, is_known, resolve
from tensegra.governor.inspection.patterns import Index, Line
from tensegra.governor.inspection.rulebook import Rule, Rulebook

MAX_CALL = 5_000_000
"""Characters in all of a call's arguments, data included."""
MAX_TEXT = 100_000
"""Characters in one command or script."""
MAX_LAYERS = 16
"""Commands within commands: wrappers, substitutions and changes of language."""
MAX_NESTING = 64
"""Depth of arguments, and of brackets and blocks in one text."""
MAX_WORK = 1_000_000
"""Characters read in all, once loops, variables and wrappers are expanded. Each word counts `WORD` more."""
WORD = 40

T = TypeVar("T")


class PastLimitError(Exception):
    """Ends the inspection at once."""


class Doubt(Enum):
    NONE = auto()
    TARGET = auto()
    """A destructive command, or an interpreter, is given something unknown."""
    TEXT = auto()
    """The text makes no sense in its supposed language. That means nothing where the language was a guess."""


@dataclass(frozen=True)
class Hit:
    risk: Risk
    rule: str
    why: str
    text: str
    doubt: Doubt = Doubt.NONE
    written: bool = False

    def __str__(self) -> str:
        text = " ".join(self.text[:400].split()).replace(UNKNOWN, "…").replace(STORED, "…")
        text = text.encode(errors="replace").decode()
        shown = f": {text[:160]}{'…' * (len(text) > 160)}" if text else ""
        return f"{'writes a script that breaks ' * self.written}{self.rule} ({self.why}){shown}"


@dataclass
class Scan:
    rules: Rulebook
    readers: Mapping[str, Callable[["Scan", str, str], str]]
    """For each language, a function from a text and its input to what it prints."""
    hits: list[Hit] = field(default_factory=list)
    reads: bool = False
    acts: bool = False
    """Something was seen that is not known to be read-only."""
    previews: bool = False
    """A diff or a dry run was seen."""
    folder: str = "."
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """What the call itself has written, in case it goes on to run it."""
    inputs: list[str] = field(default_factory=list)
    """The files that commands have been given to read, in order."""
    pipeline_start: int = 0
    """Where in `inputs` those of the current pipeline begin."""
    _layers: int = 0
    _work: int = 0
    _kinds: dict[tuple[str, str], set[str]] = field(default_factory=dict)

    def read(self, language: str, text: str, stdin: str = "") -> str:
        if len(text) > MAX_TEXT:
            raise PastLimitError(f"a command or script is longer than {MAX_TEXT:,} characters")
        self.spend(len(text) + 5 * WORD)
        if not is_known(text) and not text.strip(f"{UNKNOWN}{STORED} \n"):
            self.unresolved("runs text that is only known once the call runs", "", Doubt.TARGET)
            return UNKNOWN
        with self.layer():
            return self.readers[language](self, text.replace("\r\n", "\n").lstrip("\ufeff"), stdin)

    @contextmanager
    def layer(self) -> Iterator[None]:
        if self._layers > MAX_LAYERS:
            raise PastLimitError(f"commands are nested more than {MAX_LAYERS} deep")
        self._layers += 1
        try:
            yield
        finally:
            self._layers -= 1

    @contextmanager
    def subshell(self, *, elsewhere: bool = False) -> Iterator[None]:
        folder, variables, read = self.folder, self.variables, len(self.inputs)
        self.spend(len(variables))
        self.folder, self.variables = (".", {}) if elsewhere else (folder, dict(variables))
        yield
        self.folder, self.variables = folder, variables
        if elsewhere:  # Another machine's files are not those of the same name here.
            del self.inputs[read:]

    @contextmanager
    def guessing(self) -> Iterator[None]:
        """For text that may not be a command at all: only what a rule matches in it counts."""
        start, before = len(self.hits), (self.reads, self.acts, self.previews)
        yield
        self.hits[start:] = [hit for hit in self.hits[start:] if hit.doubt is not Doubt.TEXT]
        self.reads, self.acts, self.previews = before

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise PastLimitError(f"the call expands to more than {MAX_WORK:,} characters of commands")

    def kinds(self, word: str) -> set[str]:
        if (key := (word, self.folder)) not in self._kinds:
            self._kinds[key] = self.rules.paths.kinds(*key)
        return self._kinds[key]

    def content(self, path: str) -> str:
        return self.files.get(resolve(path, self.folder), "" if path == "/dev/null" else STORED)

    def matching(self, index: Index[T], name: str, line: Line, *, generous: bool = False) -> list[T]:
        return [entry for pattern, entry in index[name] if pattern.matches(line, self.kinds, generous=generous)]

    def apply(self, index: Index[Rule], words: Sequence[str], line: Line, text: str = "") -> None:
        """Record each rule of `index` that the words match."""
        for rule in self.matching(index, words[0], line, generous=True):
            self.flag(rule, text or " ".join(words))

    def flag(self, rule: Rule, text: str) -> None:
        doubt = Doubt.TARGET if rule.name == "unknown-target" else Doubt.NONE
        self.hits.append(Hit(rule.risk, rule.name, rule.why, text, doubt))

    def unresolved(self, why: str, text: str, doubt: Doubt = Doubt.TEXT) -> None:
        self.acts = True
        self.hits.append(Hit(Risk.CRITICAL, "unresolved", why, text, doubt))

    def finding(self) -> Finding:
        preview = self.previews and not self.acts
        if not self.hits:
            return Finding(read_only=self.reads and not self.acts, preview=preview)
        worst = max(self.hits, key=lambda hit: (hit.risk, hit.doubt is Doubt.NONE))
        return Finding(
            worst.risk,
            str(worst),
            unresolved=any(hit.doubt is not Doubt.NONE for hit in self.hits),
            destructive_script=any(hit.written for hit in self.hits),
            preview=preview,
        )
