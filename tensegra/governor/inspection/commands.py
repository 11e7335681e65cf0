"""Judges one command, given as its words, and whatever it runs in turn."""

import codecs
import re
import shlex
from collections.abc import Sequence
from itertools import dropwhile

from tensegra.governor.inspection import fanout, writes
from tensegra.governor.inspection.paths import STORED, UNKNOWN, is_known, resolve
from tensegra.governor.inspection.patterns import Line, program
from tensegra.governor.inspection.rulebook import Wrapper
from tensegra.governor.inspection.scan import WORD, Doubt, Scan

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PRINTS = {
    "stored": STORED,
    "nothing": "",
    "setup": "# set-up\n",
    "paths": f"./{UNKNOWN}\n",
    "temporary": "/tmp/temporary\n",
}
_PERMISSIONS = ("chmod", "chown", "chgrp", "chattr", "setfacl")
NOT_READING = ("echo", "printf", "tee", "ls", "basename")
"""Programs that do not read the files that they name."""
_INPUT = ("-", "/dev/stdin")


def run(scan: Scan, words: Sequence[str], stdin: str = "") -> str:
    """Returns what the command prints."""
    if not (words := list(dropwhile(_ASSIGNMENT.match, words))):
        return ""
    scan.spend(sum(map(len, words)) + WORD * len(words))
    name, arguments = program(words[0]), words[1:]
    if not is_known(name) or "*" in name or "?" in name[1:]:
        scan.unresolved("the command's name is only known once the call runs", " ".join(words))
        return UNKNOWN
    if alias := scan.variables.get(f"alias {words[0]}"):
        with scan.subshell():
            del scan.variables[f"alias {words[0]}"]
            return scan.read("shell", f"{alias} {shlex.join(arguments)}", stdin)
    if name in _PERMISSIONS and any("/**/" in word for word in arguments):
        # To change what a search finds under a folder is to change that folder recursively.
        arguments = ["-R", *(word.partition("/**/")[0] or "/" for word in arguments)]
    line = scan.rules.line(name, arguments)
    if not scan.matching(scan.rules.exempt, name, line):
        scan.apply(scan.rules.commands, [name], line, " ".join(words))
    if "/" in words[0] and (script := scan.content(words[0])) != STORED:
        scan.read(writes.language_of(words[0], script) or "shell", script)

    with scan.layer():
        printed = _run_inner(scan, name, arguments, stdin)
    # An interpreter, such as awk, reads its operands. A command that runs another leaves them to that one.
    if printed is None or any(wrapper.runs not in ("command", "shell") for _, wrapper in scan.rules.wrappers[name]):
        scan.inputs += (resolve(path, scan.folder) for path in _inputs(scan, name, arguments, line))
    if printed is not None:
        return printed
    if scan.matching(scan.rules.previews, name, line):
        scan.reads = scan.previews = True
    elif "--help" in line.options or scan.matching(scan.rules.read_only, name, line):
        scan.reads = True
    else:
        scan.acts = True
    return _effect(scan, name, arguments, line, stdin)


def read_redis(scan: Scan, text: str, stdin: str) -> str:
    for line in text.splitlines():
        if line.strip():
            run(scan, ["redis-cli", *(word.strip("\"';") for word in line.split())])
    return UNKNOWN


def unescape(text: str) -> str:
    """The escapes of `$'…'`, `printf` and most languages' strings."""
    escape = r"\\(?:[abfnrtv\\'\"]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2})"
    return re.sub(escape, lambda match: codecs.decode(match[0], "unicode_escape"), text)


def _inputs(scan: Scan, name: str, arguments: Sequence[str], line: Line) -> list[str]:
    """The files that a command reads. Of most programs, a bare word is more likely a subcommand than a file."""
    values = (re.split("[=:]", word)[-1] for word in arguments if "://" not in word and name not in NOT_READING)
    files = [path for skipped in scan.matching(scan.rules.filters, name, line) for path in line.operands[skipped:]]
    return files + [value for value in values if "." in value or "/" in value or value.endswith("file")]


def _run_inner(scan: Scan, name: str, arguments: Sequence[str], stdin: str) -> str | None:
    """None if the command runs no other."""
    printed: list[str] = []
    if name in fanout.PROGRAMS:
        inner, listed = fanout.PROGRAMS[name](scan, arguments, stdin)
        scan.reads = True
        return "".join([listed, *(run(scan, words) for words in inner)]) or UNKNOWN
    for pattern, wrapper in scan.rules.wrappers[name]:
        own, options = len(pattern.operands), [source for source in wrapper.takes if source.startswith("-")]
        stops = {"rest", "next", "file"} & set(wrapper.takes)
        line = scan.rules.line(name, arguments, [*wrapper.valued, *options], own if stops else None)
        if pattern.matches(line, scan.kinds):
            with scan.subshell(elsewhere=wrapper.elsewhere):
                printed += _unwrap(scan, wrapper, line, line.operands[own:], stdin)
    if name not in scan.rules.known:
        # Most wrappers put their command last, often after `--`.
        with scan.guessing():
            if "--" in arguments:
                run(scan, arguments[arguments.index("--") + 1 :], stdin)
    elif name == "git":
        for alias in scan.rules.line(name, arguments).options.get("-c", ()):
            if alias.startswith("alias."):
                meaning = alias.partition("=")[2]
                scan.read("shell", meaning[1:] if meaning.startswith("!") else f"git {meaning}")
    return "".join(printed) if printed else None


def _unwrap(scan: Scan, wrapper: Wrapper, line: Line, rest: list[str], stdin: str) -> list[str]:
    if wrapper.runs == "command":
        if not (rest := list(dropwhile(lambda word: word == "-" or _ASSIGNMENT.match(word), rest))):
            return []
        if len(rest) == 1 and " " in rest[0]:
            return [scan.read("shell", rest[0], stdin)]
        if line.doubtful and is_known(rest[0]) and program(rest[0]) not in scan.rules.known:
            # An option that we do not know may have taken a value, and moved the command along.
            later = next((i for i, word in enumerate(rest) if program(word) in scan.rules.known), len(rest))
            with scan.guessing():
                run(scan, rest[later:], stdin)
        return [run(scan, rest, stdin)]

    texts = [text for source in wrapper.takes for text in line.options.get(source, ())]
    if "each" in wrapper.takes:
        texts += rest
    elif rest and "rest" in wrapper.takes:
        # Joining drops the quotes of `ssh host psql -c "…"`. So does ssh, but the writer meant them to hold.
        texts.append(" ".join(rest))
        if wrapper.runs == "shell" and " " not in rest[0] and any(" " in word for word in rest):
            texts[-1] = " ".join(shlex.quote(word) if " " in word else word for word in rest)
            with scan.guessing():
                scan.read("shell", " ".join(rest))
    elif rest and "next" in wrapper.takes:
        texts.append(rest[0])
        if len(rest) > 2 and not re.search(r"\(\s*\)|\b(function|shift|set)\b", rest[0]):  # These rebind $1.
            scan.variables |= {str(n): word for n, word in enumerate(rest[1:])} | {"@": " ".join(rest[2:])}
    if texts:
        return [scan.read(wrapper.runs, text, stdin) for text in texts]

    from_file = "file" in wrapper.takes and rest and rest[0] not in _INPUT and "-s" not in line.options
    text = scan.content(rest[0]) if from_file else stdin if "input" in wrapper.takes else ""
    if not text.replace(STORED, "").strip():
        return []
    if not text.strip(f"{UNKNOWN}{STORED} \n"):
        scan.unresolved("an interpreter is fed text that is only known once the call runs", "", Doubt.TARGET)
        return [UNKNOWN]
    return [scan.read(wrapper.runs, text.replace(STORED, "\n"))]


def _effect(scan: Scan, name: str, arguments: Sequence[str], line: Line, stdin: str) -> str:
    """Follow what the command does to the shell and to files, and return what it prints."""
    operands = line.operands
    match name:
        case "echo":
            text = " ".join(dropwhile(re.compile("-[neE]+$").match, arguments))
            return unescape(text) + "\n" * ("-n" not in arguments[:1])
        case "printf" if operands:
            form, *values = operands
            slots = len(re.findall("%[sbdq]", form))
            scan.spend(len(form) * (rounds := -(-len(values) // slots) if slots and values else 1))
            remaining = iter(values)
            return unescape(re.sub("%[sbdq]", lambda _: next(remaining, ""), form * rounds))
        case "cat":
            contents = [stdin if path in _INPUT else scan.content(path) for path in operands or ["-"]]
            scan.spend(sum(map(len, contents)))
            return "".join(contents)
        case "tee":
            append = any(option == "-a" or option.startswith("--a") for option in line.options)
            for path in operands:
                if not append:
                    writes.truncate(scan, path)
                writes.write(scan, path, stdin or UNKNOWN, append=append)
            return stdin
        case "curl" | "wget":
            for path in (path for option in ("-o", "-O", "--output") for path in line.options.get(option, ())):
                scan.files[resolve(path, scan.folder)] = UNKNOWN
        case "cd" | "pushd" | "popd" | "chdir" | "set-location":
            target = operands[0] if operands else "~" if name == "cd" else "-"
            scan.folder = resolve(target, scan.folder)[:256] if is_known(target) and target != "-" else "."
            return ""
        case "read" | "mapfile" | "readarray":
            scan.variables |= dict.fromkeys(operands, stdin.strip() if len(stdin.split()) == 1 else UNKNOWN)
            return ""
        case "alias":
            scan.variables |= {f"alias {key}": text for key, _, text in (word.partition("=") for word in operands)}
        case "which" | "command" if operands:
            return f"{operands[-1]}\n"
    for what in scan.matching(scan.rules.prints, name, line):
        return scan.folder if what == "folder" else (stdin or STORED) if what == "input" else _PRINTS[what]
    return UNKNOWN
