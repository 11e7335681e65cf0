"""Code in languages that we do not parse (JavaScript, Ruby, Perl, PHP, awk, database shells), by its function calls."""

import re
from collections.abc import Sequence

from tensegra.governor.inspection import commands, writes
from tensegra.governor.inspection.paths import UNKNOWN
from tensegra.governor.inspection.scan import Scan
from tensegra.governor.inspection.sql import opens_like_sql

_MASKED = re.compile(r"""(["'`])(?:\\.|(?!\1)[^\\])*+\1?|(?<!\S)(?://|\#\ )[^\n]*""", re.VERBOSE | re.DOTALL)
_CALL = re.compile(r"(?<![\w$])(\w+)(?:\s*+(\()|[ ]++(?=[\"'`$@<]|glob))")
_ARGUMENTS = re.compile(r"(?:[^();\n]|\([^()]{0,400}+\)){0,400}+")
_AMBIGUOUS = ("exec", "spawn", "run", "call", "remove", "rm", "truncate")


def read(scan: Scan, text: str, stdin: str) -> str:
    scan.acts = True
    masked = match_code(scan, text)
    if not re.search(r"\b(const|let|var|require\(|console\.|await)|=>", masked):
        for quoted in re.finditer(r"`_*`", masked):
            with scan.guessing():
                scan.read("shell", text[quoted.start() + 1 : quoted.end() - 1])
    for call in _CALL.finditer(masked):
        if not (effect := scan.rules.functions.get(name := call[1].lower())):
            continue
        if masked.endswith("/.", 0, call.start()):
            continue  # A regular expression's exec.
        span = _ARGUMENTS.match(masked, call.end())
        arguments = span[0] if span else ""
        scan.spend(len(arguments))
        strings = [
            re.sub(
                r"[$#]\{[^{}]*\}",
                UNKNOWN,
                commands.unescape(text[call.end() + s.start() + 1 : call.end() + s.end() - 1]),
            )
            for s in re.finditer(r"([\"'`])_*\1", arguments)
        ]
        if "recursive" in arguments and effect == "rm":
            effect = "rm -r"
        if re.match(r"\s*\[?([\"'`])_*\1\s*[+.]", arguments):
            strings = [strings[0] + UNKNOWN]
        elif not re.match(r"\s*\[?[\"'`]", arguments):
            if (name in _AMBIGUOUS and effect != "rm -r") or not arguments.strip():
                continue
            strings = [UNKNOWN]
        if strings:
            perform(
                scan,
                effect,
                strings if effect == "shell" and len(strings) > 1 and " " not in strings[0] else strings[0],
            )
    return UNKNOWN


def match_code(scan: Scan, text: str) -> str:
    """Apply the `code` rules, and return the text with its strings and comments blanked."""

    def blank(match: re.Match[str]) -> str:
        size = len(match[0])
        return f"{match[1]}{'_' * (size - 2)}{match[1]}"[:size] if match[1] else " " * size

    masked = _MASKED.sub(blank, text)
    for expression, rule in scan.rules.code:
        if found := expression.search(masked):
            scan.flag(rule, text[max(0, found.start() - 40) : found.end() + 40])
    return masked


def perform(scan: Scan, effect: str, argument: str | Sequence[str]) -> None:
    """Do to the scan what a library function does with its argument. `effect` is a language, or a command."""
    if not isinstance(argument, str):
        commands.run(scan, argument if effect == "shell" else [*effect.split(), *argument])
    elif effect == "shell":
        scan.read("shell", argument)
    elif effect == "sql":
        if opens_like_sql(argument):
            scan.read("sql", argument)
    elif effect == "write":
        writes.write(scan, argument, UNKNOWN)
    else:
        commands.run(scan, [*effect.split(), "--", argument])
