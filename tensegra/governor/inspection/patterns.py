"""Command lines, and the patterns that match them. A pattern reads like its command: `git push -f|--force`."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Generic, TypeVar

from tensegra.governor.inspection.paths import KINDS

_OPTION = re.compile(r"--?[A-Za-z][\w-]*(=|$)")
_SWITCHES = re.compile(r"(//?[a-z?][a-z]?(:[^/]*)?)+|/(mir|purge|all|quiet|delete|force)(:.*)?", re.IGNORECASE)
Kinds = Callable[[str], set[str]]
T = TypeVar("T")
_LONGEST_NAME = 255
_KIND = re.compile(r"(.*)<(.*)>")


def program(word: str) -> str:
    """`/usr/bin/RM` and `C:\\bin\\rm.exe` are both `rm`."""
    return re.sub(r"\.(exe|com|cmd|bat)$", "", word.replace("\\", "/").rpartition("/")[2].lower())


@dataclass
class Line:
    options: dict[str, list[str]] = field(default_factory=dict)
    """Each option's values. `-rf` gives `-r`, `-f` and `-rf`, since only the program knows which is meant."""
    operands: list[str] = field(default_factory=list)
    doubtful: set[int] = field(default_factory=set)
    """The operands that follow an option which is not known to take a value, and so might be its value."""
    guessed: dict[str, list[str]] = field(default_factory=dict)
    """Those operands, by the option that they follow."""
    windows: bool = False
    abbreviating: bool = False
    """The program is known to accept abbreviated long options, so one can excuse a command as well as condemn it."""


def parse(words: Sequence[str], valued: Collection[str] = (), *, windows: bool = False, own: int | None = None) -> Line:
    """Sort the words after a program's name. A wrapper has `own` operands; from the next on, nothing is its option."""
    line, rest, after_option = Line(windows=windows), deque(words), ""

    def following() -> str:
        """Some values are optional: in `mysql -p -e …`, the password is not `-e`."""
        return rest.popleft() if rest and not _OPTION.match(rest[0]) else ""

    def add(option: str, *values: str) -> None:
        line.options.setdefault(option, []).extend(values)

    while rest:
        if (word := rest.popleft()) == "--":
            add("--")
            break
        if windows and _SWITCHES.fullmatch(word):
            for switch in filter(None, word.lower().split("/")):
                add("-" + switch.partition(":")[0])
        elif not word.startswith("-") or word == "-":
            if after_option:
                line.doubtful.add(len(line.operands))
                line.guessed.setdefault(after_option, []).append(word)
            line.operands.append(word)
            if own is not None and len(line.operands) > own:
                break
        else:
            name, joined, value = word.replace(":", "=", windows).partition("=")
            name = name.lower() if windows or len(name) > 2 else name
            after_option = "" if joined or name in valued else name
            if name in valued:
                add(name, value if joined else following())
            elif windows or name.startswith("--"):
                add(name, *[value] * bool(joined))
            else:
                add(name, *[value] * bool(joined))
                for end, letter in enumerate(word[1:].partition("=")[0], 2):
                    if f"-{letter}" in valued:
                        add(f"-{letter}", word[end:] or following())
                        after_option = ""
                        break
                    add(f"-{letter}")
            continue
        after_option = ""
    line.operands += rest
    return line


class Pattern:
    """A program, then its operands in order and its options in any order. `Inspector` documents the grammar."""

    def __init__(self, text: str) -> None:
        if not text.split():
            raise ValueError("a pattern cannot be empty")
        first, *terms = text.split()
        self.programs = first.lower().split("|")
        self.operands = [term.lower().split("|") for term in terms if term[0] not in "-!"]
        self._options = [term.split("|") for term in terms if term[0] == "-"]
        self._absent = [choice for term in terms if term[0] == "!" for choice in term[1:].split("|")]
        if first[0] in "-!" or ("/" in first):
            raise ValueError(f"{text!r} must begin with a program's name, without its folder")
        for term in terms:
            choices = term.removeprefix("!").split("|")
            if not all(choices):
                raise ValueError(f"{text!r} has an empty choice; write a|b with no spaces")
            if term[0] != "!" and len({choice[0] == "-" for choice in choices}) > 1:
                raise ValueError(f"{term!r} mixes options and operands; write a pattern for each")
        for kind in re.findall(r"<(\w*)>", text):
            if kind not in KINDS:
                raise ValueError(f"<{kind}> is no kind of path; the kinds are {', '.join(KINDS)}")

    def matches(self, line: Line, kinds: Kinds, *, generous: bool = False) -> bool:
        """A `generous` match also reads options as abbreviations, and skips operands that might be options' values."""
        return (
            all(any(_has(line, choice, kinds, generous) for choice in option) for option in self._options)
            and self._operands_match(line, kinds, generous)
            and not any(
                _has(line, choice, kinds, generous=False)
                if choice[0] == "-"
                else any(_fits(operand, choice.lower(), kinds) for operand in line.operands)
                for choice in self._absent
            )
        )

    def _operands_match(self, line: Line, kinds: Kinds, generous: bool) -> bool:
        count, reached = len(line.operands), {0}
        for choices in self.operands:
            if choices == ["..."]:
                reached = set(range(min(reached), count + 1))
            elif choices == ["$"]:
                reached &= {count}
            else:
                for index in sorted(line.doubtful) if generous else ():
                    if index in reached:
                        reached.add(index + 1)
                reached = {
                    i + 1 for i in reached if i < count and any(_fits(line.operands[i], c, kinds) for c in choices)
                }
            if not reached:
                return False
        return True


def _fits(word: str, choice: str, kinds: Kinds) -> bool:
    if choice.endswith(">") and (kind := _KIND.fullmatch(choice)):
        return word.lower().startswith(kind[1]) and kind[2] in kinds(word[len(kind[1]) :])
    return fnmatchcase(word.lower(), choice)


def _has(line: Line, choice: str, kinds: Kinds, generous: bool) -> bool:
    name, valued, value = choice.partition("=")
    long = len(name) > 2
    name = name.lower() if long or line.windows else name
    shortest = 2 if line.windows else 4 if name.startswith("--") else len(name)
    if line.abbreviating and name.startswith("--"):
        shortest, generous = 3 if generous else 4, True
    spellings = [name[:end] for end in range(shortest, len(name))] if generous and long else []
    given = [line.options[option] for option in (name, *spellings) if option in line.options]
    if valued and name in line.guessed and generous:
        given.append(line.guessed[name])
    return any(_fits(v, value.lower(), kinds) for values in given for v in values) if valued else bool(given)


class Index(Generic[T]):
    """Patterns, each with what it stands for, looked up by program."""

    def __init__(self, entries: Iterable[tuple[Pattern, T]]) -> None:
        self._names: dict[str, list[tuple[Pattern, T]]] = {}
        self._globs: dict[str, list[tuple[Pattern, T]]] = {}
        for entry in entries:
            for name in entry[0].programs:
                (self._globs if set(name) & set("*?[") else self._names).setdefault(name, []).append(entry)
        self._cached = lru_cache(maxsize=1024)(self._find)

    def _find(self, name: str) -> list[tuple[Pattern, T]]:
        globbed = (entry for glob, entries in self._globs.items() if fnmatchcase(name, glob) for entry in entries)
        return [*self._names.get(name, ()), *globbed]

    def __getitem__(self, name: str) -> list[tuple[Pattern, T]]:
        return self._cached(name[:_LONGEST_NAME])

    def __contains__(self, name: str) -> bool:
        return bool(self[name])
