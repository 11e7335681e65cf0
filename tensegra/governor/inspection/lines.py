"""A command's words, sorted into options and operands."""

import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

_OPTION = re.compile(r"--?[A-Za-z][\w-]*(=|$)")
_SWITCHES = re.compile(r"(//?[a-z?][a-z]?(:[^/]*)?)+|/(mir|purge|all|quiet|delete|force)(:.*)?", re.IGNORECASE)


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
