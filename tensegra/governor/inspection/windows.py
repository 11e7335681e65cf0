"""cmd and PowerShell, read only as far as their commands and words. The two differ too little to tell apart."""

import base64
import re

from tensegra.governor.inspection import commands, writes
from tensegra.governor.inspection.paths import UNKNOWN
from tensegra.governor.inspection.patterns import program
from tensegra.governor.inspection.scan import Scan
from tensegra.governor.inspection.scripts import match_code

_TOKEN = re.compile(
    r"""(?P<skip> [ \t\r,]+ | [`^]\n | <\#.*?(?:\#>|\Z) | \#[^\n]* | (?i:@?rem\b|::)[^\n]* | \d?>&\d )
      | (?P<redirect> [\d*]?>>? )
      | (?P<end> &&? | \|\|? | [;\n{}()] | [$@][({] (?![\w:]+\}) )
      | (?P<word> (?: @'\n.*?(?:\n'@|\Z) | '[^']*+' | "(?:`.|[^"`])*+" | \$\{[\w:]+\} | [`^][^\n]
                    | (?!\$\()[^\s,;&|{}()>"'] )++ )""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\$\{?(?:env:)?(\w+)\}?|%(\w+)%|%%?~?\w+", re.IGNORECASE)
_USUAL = {
    **dict.fromkeys(("home", "userprofile"), "~"),
    **dict.fromkeys(("temp", "tmp"), "/tmp"),
    **dict.fromkeys(("windir", "systemroot"), "c:/windows"),
    **{"systemdrive": "c:", "pwd": ".", "cd": ".", "null": "nul", "true": "true", "false": "false"},
}
_CMDLET = (
    r"(?:get|set|new|remove|clear|stop|start|restart|format|invoke|write|select|where|foreach|test|copy|move|out|"
    r"initialize|import|add|rename|disable|reset)-[a-z]{3,}"
)
_OPENING = re.compile(
    rf"\s*(?:\(?{_CMDLET}\b(?![-./])|@echo\b|\$env:|\$\w+ += |(?:del|erase|rd|rmdir|dir|cmd(?:\.exe)?) +/[a-z]\b"
    r"|if (?:not )?exist |for /[a-z] )",
    re.IGNORECASE,
)
_SIGN = re.compile(rf"\b[a-z]:\\|\b{_CMDLET}\b|\$env:", re.IGNORECASE)
_REMOVING = ("remove-item", "ri", "rm", "del", "erase", "rd", "rmdir")


def opens_like_windows(text: str) -> bool:
    return bool(_OPENING.match(text))


def resembles_windows(text: str) -> bool:
    return opens_like_windows(text) or bool(_SIGN.search(text))


def read(scan: Scan, text: str, stdin: str) -> str:
    words: list[str] = []
    position, brackets, redirect, before, piped = 0, 0, "", "", ""
    text += "\n"
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            break
        position = token.end()
        if token["word"] and redirect:
            writes.write(scan, _value(scan, token[0]), UNKNOWN, append=">>" in redirect)
            redirect = ""
        elif token["word"]:
            words.append(token[0])
        elif token["redirect"]:
            redirect = token[0]
        elif token["end"]:
            brackets += (token[0][-1] in "({") - (token[0] in ")}")
            # An argument in brackets is computed.
            computed = [UNKNOWN] * (bool(words) and token[0].endswith("(") and not words[-1].endswith("="))
            printed = _statement(scan, words + computed, piped, called=before == "&") if words else piped
            words, before, piped = [], token[0], printed if token[0] in "|{}" else ""
    if position < len(text) or brackets:
        scan.unresolved("cannot be parsed as a cmd or PowerShell command", text)
    if "]::" in text:  # A call into .NET.
        match_code(scan, text)
    return UNKNOWN


def read_encoded(scan: Scan, text: str, stdin: str) -> str:
    try:
        decoded = base64.b64decode(text, validate=True).decode("utf-16-le")
    except ValueError:
        decoded = UNKNOWN
    return scan.read("windows", decoded)


def _statement(scan: Scan, written: list[str], piped: str, *, called: bool) -> str:
    if written[0].startswith("$") and written[1:2] == ["="]:
        value = written[2:]
        literal = len(value) == 1 and value[0][0] in "'\""
        scan.variables[written[0][1:].lower()] = _value(scan, value[0]) if literal else UNKNOWN
        written = value or ["''"]
    words = [_value(scan, word) for word in written]
    if written[0][0] in "$'\"[.-" and not called and not re.match(r"\.\.?[\\/]", written[0]):
        return words[0]  # An expression, whose value is printed.
    lower = [word.lower() for word in words]
    if "do" in lower[:1] or (lower[0] == "for" and "do" in lower):
        words = words[lower.index("do") + 1 :]
    elif lower[0] == "if":
        test = 1 + sum(word in ("not", "/i") for word in lower[1:3])
        words = words[test + 1 + (lower[test : test + 1] in (["exist"], ["defined"], ["errorlevel"])) :]
    if not words or (lower[0] in ("if", "do", "for") and words == [UNKNOWN]):
        return ""
    name = program(words[0].lstrip("@"))
    line = scan.rules.line("remove-item", words[1:])
    if name in ("get-childitem", "gci", "dir", "ls", "get-item"):
        scan.reads = True
        names = [*line.options.get("-filter", ()), *line.options.get("-include", ()), "*"]
        return f"{(line.operands or ['.'])[0]}/{'**/' * ('-recurse' in line.options)}{names[0]}"
    if name in ("where-object", "where", "?", "foreach-object", "%", "sort-object", "select-object"):
        return piped
    if name in _REMOVING and not re.search(r" -(rf|fr)\b", " ".join(lower)):
        name, words = "remove-item", words if line.operands else [*words, piped or UNKNOWN]
    return commands.run(scan, [name, *words[1:]], piped)


def _value(scan: Scan, word: str) -> str:
    def variable(match: re.Match[str]) -> str:
        name = (match[1] or match[2] or "").lower()
        scan.spend(len(value := scan.variables.get(name, _USUAL.get(name, UNKNOWN))))
        return value

    def part(match: re.Match[str]) -> str:
        if match[0][0] == "'":
            return match[0][1:-1]
        for inner in re.findall(r"\$\(([^()]*)\)", match[0]):
            scan.read("windows", inner)
        return re.sub(r"[`^](.)", r"\1", _VARIABLE.sub(variable, match[0].strip('"'))).replace("$(", UNKNOWN)

    return re.sub(r"""'[^']*'|"(?:`.|[^"`])*"|[^'"]+""", part, word)
