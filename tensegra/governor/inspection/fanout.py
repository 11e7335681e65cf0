"""Programs that run a command for each of many items. Each gives the commands that it would run, and what it prints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile

from tensegra.governor.inspection.paths import UNKNOWN
from tensegra.governor.inspection.scan import MAX_NESTING, PastLimitError, Scan

Expansion = tuple[list[list[str]], str]
_RUNNING = ("-exec", "-execdir", "-ok", "-okdir")
_NAMING = ("-name", "-iname", "-path", "-ipath", "-wholename")


@dataclass
class _Bracket:
    """One level of a find expression: the names that each of its alternatives is narrowed to, or None for any."""

    negated: bool = False
    earlier: list[list[str] | None] = field(default_factory=list)
    current: list[str] | None = None

    def names(self) -> list[str] | None:
        choices = [*self.earlier, self.current]
        return None if self.negated or None in choices else [name for names in choices for name in names or ()]


def _find(scan: Scan, arguments: Sequence[str], stdin: str) -> Expansion:
    """What is found is written as a glob, so that `find . -name '*.pyc' -delete` is judged as `rm -r ./**/*.pyc`."""
    arguments = list(dropwhile(lambda word: word in ("-H", "-L", "-P", "-E", "-x"), arguments))
    roots = list(takewhile(lambda word: word[:1] not in "-(!", arguments))
    words, brackets, previous = iter(arguments[len(roots) :]), [_Bracket()], ""
    commands: list[list[str]] = []
    listed: list[str] = []

    def found(names: list[str] | None = None) -> list[str]:
        names = names or next((level.current for level in reversed(brackets) if level.current), ["*"])
        scan.spend(len(names) * (sum(map(len, roots)) + 1) + len(roots) * sum(map(len, names)))
        return [f"{root}/**/{name}" for root in roots or ["."] for name in names]

    for word in words:
        level, negated = brackets[-1], previous in ("!", "-not")
        if word in _NAMING:
            name = next(words, "*").removeprefix("./").removeprefix("*/")
            level.current = level.current if negated or level.negated else [name]
        elif word == "-empty" and not (negated or level.negated):
            level.current = ["empty.tmp"]  # Nothing is lost with an empty file.
        elif word in ("-o", "-or", ","):
            level.earlier.append([] if previous == "-prune" else level.current)
            level.current = None
        elif word == "(":
            brackets.append(_Bracket(negated or level.negated))
            if len(brackets) > MAX_NESTING:
                raise PastLimitError(f"a find expression is nested more than {MAX_NESTING} deep")
        elif word == ")" and len(brackets) > 1:
            names = brackets.pop().names()
            brackets[-1].current = names or brackets[-1].current
        elif word == "-delete":
            commands.append(["rm", "-r", *found()])
        elif word in _RUNNING:
            commands += _filled(scan, list(takewhile(lambda part: part not in (";", "+"), words)), "{}", found())
        elif word in ("-print", "-print0"):
            listed += found()
        elif word in ("-printf", "-ls"):
            listed.append(UNKNOWN)
        elif word.startswith(("-fprint", "-fls")):
            scan.acts = True
        previous = word
    if not commands and not listed:
        listed = found(brackets[0].names() or ["*"])
    return commands, "".join(f"{path}\n" for path in listed)


def _xargs(scan: Scan, arguments: Sequence[str], stdin: str) -> Expansion:
    line = scan.rules.line("xargs", arguments, own=0)
    items = stdin.split() if stdin.strip() and not {"-a", "--arg-file"} & line.options.keys() else [UNKNOWN]
    command = line.operands or ["echo"]
    marks = [*line.options.get("-I", ()), *line.options.get("-J", ()), *line.options.get("--replace", ()), "{}"]
    if marks[0] and any(marks[0] in word for word in command):
        return _filled(scan, command, marks[0], items), ""
    return [[*command, *items]], ""


def _parallel(scan: Scan, arguments: Sequence[str], stdin: str) -> Expansion:
    operands = scan.rules.line("parallel", arguments, own=0).operands
    command = list(takewhile(lambda word: not word.startswith(":::"), operands))
    items = operands[len(command) + 1 :] if ":::" in operands else stdin.splitlines()
    template = " ".join(command)
    return _filled(
        scan, ["sh", "-c", template if "{}" in template else f"{template} {{}}"], "{}", items or [UNKNOWN]
    ), ""


def _fd(scan: Scan, arguments: Sequence[str], stdin: str) -> Expansion:
    search = list(takewhile(lambda word: word not in ("-x", "-X", "--exec", "--exec-batch"), arguments))
    line = scan.rules.line("fd", search)
    extensions = [*line.options.get("-e", ()), *line.options.get("--extension", ())]
    pattern, *roots = line.operands or ["."]
    names = [f"*.{extension}" for extension in extensions] or [pattern.strip(".") or "*"]
    scan.spend(len(names) * sum(map(len, roots)) + len(roots) * sum(map(len, names)))
    items = [f"{root}/**/{name}" for root in roots or ["."] for name in names]
    if command := list(arguments[len(search) + 1 :]):
        return _filled(scan, command if "{}" in command else [*command, "{}"], "{}", items), ""
    return [], "\n".join(items)


def _filled(scan: Scan, command: list[str], mark: str, items: Sequence[str]) -> list[list[str]]:
    text = " ".join(command)
    scan.spend(len(items) * (len(text) + 1) + text.count(mark) * sum(map(len, items)))
    return [[word.replace(mark, item) for word in command] for item in items]


PROGRAMS: dict[str, Callable[[Scan, Sequence[str], str], Expansion]] = {
    "find": _find,
    "gfind": _find,
    "xargs": _xargs,
    "parallel": _parallel,
    "fd": _fd,
    "fdfind": _fd,
}
