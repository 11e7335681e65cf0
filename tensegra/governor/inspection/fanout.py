"""Programs that run a command for each of many items. Each gives the commands that it would run, and what it prints."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from tensegra.governor.inspection.paths import UNKNOWN
from tensegra.governor.inspection.scan import Scan

Expansion = tuple[list[list[str]], str]
_RUNNING = ("-exec", "-execdir", "-ok", "-okdir")
_NAMING = ("-name", "-iname", "-path", "-ipath", "-wholename")


def _find(scan: Scan, arguments: Sequence[str], stdin: str) -> Expansion:
    """What is found is written as a glob, so that `find . -name '*.pyc' -delete` is judged as `rm -r ./**/*.pyc`."""
    arguments = [word for word in arguments if word not in ("-H", "-L", "-P", "-E", "-x")]
    roots = list(takewhile(lambda word: word[:1] not in "-(!", arguments))
    words, commands, listed = iter(arguments[len(roots) :]), [], []
    # The names that each alternative so far is narrowed to; `outer` holds those of the brackets round it.
    choices: list[str] = ["*"]
    outer: list[list[str]] = []
    negated = False

    def found() -> list[str]:
        names = choices if outer or choices[-1] != "*" else choices[-1:]
        scan.spend(len(names) * (sum(map(len, roots)) + 1) + len(roots) * sum(map(len, names)))
        return [f"{root}/**/{name}" if name != "*" else f"{root}/*" for root in roots or ["."] for name in names]

    for word in words:
        if word in _NAMING:
            name = next(words, "*").removeprefix("./").removeprefix("*/")
            choices[-1] = choices[-1] if negated else name
        elif word == "-empty" and not negated:
            choices[-1] = "empty.tmp"
        elif word == "-prune":
            choices = choices[:-1] or ["*"] if outer else ["*"] if _alternative_follows(arguments) else choices
        elif word in ("-o", "-or"):
            choices.append("*")
        elif word == "(":
            outer.append(["!"] if negated else choices)
            choices = ["*"]
        elif word == ")" and outer:
            before = outer.pop()
            choices = ["*"] if before == ["!"] else before if "*" in choices else choices
        elif word == "-delete":
            commands.append(["rm", "-r", *found()])
        elif word in _RUNNING:
            command = list(takewhile(lambda part: part not in (";", "+"), words))
            commands += _filled(scan, command, "{}", found())
        elif word.startswith(("-fprint", "-fls")):
            scan.acts = True
        negated = word in ("!", "-not")
    if not commands:
        listed = found()
    return commands, "".join(f"{path}\n" for path in listed)


def _alternative_follows(arguments: Sequence[str]) -> bool:
    after = arguments.index("-prune") + 1
    return arguments[after : after + 1] in (["-o"], ["-or"])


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
    items = [f"./**/*.{extension}" for extension in extensions] or [f"./**/{(line.operands or ['*'])[0]}"]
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
