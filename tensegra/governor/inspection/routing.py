"""Finds the text that a tool call would run or store, and sends it to the reader for its language.

Names decide which arguments are read, at any depth:

- An argument such as `command` or `argv` must parse. So must the code given to a tool that is named like a shell, an
  interpreter or a database.
- `sql`, `script`, and a `query` that opens as SQL are read, unless the tool searches, lints, formats or explains.
- The other arguments of a tool that reads, searches or sends messages are data.
- What a tool writes is inspected if its extension or `#!` line makes it a script. Of a patch, only added lines count.
- Any other text is tried as a command. It counts if a rule matches, and not if it merely fails to parse.
- A tool that is itself a command, such as `git_push` with `force: true`, is judged as one.
"""

import re
import shlex
from contextlib import nullcontext

from tensegra.governor.inspection import commands, python, scripts, shell, sql, windows, writes
from tensegra.governor.inspection.arguments import (
    EXECUTED,
    SEARCHING,
    Argument,
    Purpose,
    Role,
    flatten,
    purpose_of,
    split,
)
from tensegra.governor.inspection.paths import UNKNOWN
from tensegra.governor.inspection.patterns import Line, program
from tensegra.governor.inspection.rulebook import Rule, Rulebook
from tensegra.governor.inspection.scan import MAX_TEXT, PastLimitError, Scan
from tensegra.governor.inspection.sql import opens_like_sql

_DRY_RUN = {"--dry-run", "--dryrun"}
_DELETING = {"delete", "remove", "rm", "unlink", "rmdir", "rmtree"}
_READERS = {
    "shell": shell.read,
    "sql": sql.read,
    "python": python.read,
    "script": scripts.read,
    "windows": windows.read,
    "encoded-powershell": windows.read_encoded,
    "redis": commands.read_redis,
}
_PYTHON = re.compile(r"^[ \t]*(import \w|from [\w.]+ import |def \w+\(|print\(|(os|shutil|subprocess)\.\w+\()", re.M)
_SCRIPT = re.compile(r"\s*(db\.\w+[.(]|(const|var) \w|require\(|console\.\w+\(|fs\.\w+\(|(?i:match) \()")
_CLIENT = re.compile(r"\s*(sudo|psql|mysql|sqlite3|mongosh|redis-cli|dropdb|python[\d.]*|node) +[-\w]")
_PATCHED = re.compile(r"^(?:\*\*\* (?:Add|Update) File:|\+\+\+) +(\S+).*\n", re.MULTILINE)
_DOCUMENT = re.compile(r"readme|licen[cs]e|notes|todo|changelog|dockerfile|makefile|.+\.")


def scan_call(rules: Rulebook, tool: str, args: object, action_type: str = "EXECUTE") -> Scan:
    scan = Scan(rules, _READERS)
    try:
        _Router(scan, tool, flatten(args), action_type).inspect()
    except PastLimitError as limit:
        scan.unresolved(str(limit), "")
    except RecursionError:
        scan.unresolved("the call is nested too deeply", "")
    return scan


def mistakes(rules: Rulebook, rule: Rule) -> list[str]:
    """Where a rule disagrees with its own examples."""

    def matches(example: str) -> bool:
        tool = "sql" if rule.sql else "bash" if rule.command else "node" if rule.code else None
        scan = scan_call(rules, tool, example) if tool else scan_call(rules, example, None)
        return any(hit.rule == rule.name for hit in scan.hits)

    missed = [f"does not match its example {text!r}" for text in rule.examples if not matches(text)]
    return missed + [f"matches its counter-example {text!r}" for text in rule.counter_examples if matches(text)]


class _Router:
    def __init__(self, scan: Scan, tool: str, arguments: list[Argument], action_type: str) -> None:
        self.scan, self.tool, self.names = scan, tool, split(tool.rpartition("__")[2])
        self.texts = [argument for argument in arguments if argument.text]
        self.switches = [f"--{argument.key.replace('_', '-')}" for argument in arguments if not argument.text]
        self.settings = settings = {argument.key: argument.text for argument in self.texts}
        self.roles = {argument.role for argument in self.texts}
        self.paths = [argument.text for argument in self.texts if argument.role is Role.PATH]
        self.purpose, language = purpose_of(tool)
        named = settings.get("language") or settings.get("lang") or settings.get("shell") or ""
        self.language = writes.LANGUAGES.get(program(named), language)
        if self.purpose is Purpose.UNCLEAR and (action_type == "EDIT" or {Role.PATH, Role.CONTENT} <= self.roles):
            self.purpose = Purpose.WRITE
        self.searches = not SEARCHING.isdisjoint(self.names) and {"run", "execute", "exec"}.isdisjoint(self.names)
        self.queries = Role.SQL in self.roles or (Role.QUERY in self.roles and self.language == "sql")
        self.explicit = self.queries or not self.roles.isdisjoint(EXECUTED)
        """An argument's name says that it is the text to run."""
        self.phrases = sum(len(a.text[:200].split()) > 1 for a in self.texts if a.role is not Role.SETTING)

    def inspect(self) -> None:
        scan = self.scan
        if len(self.tool.split()) > 1:  # Some agents give the whole command as the tool.
            _execute(scan, self.tool, None, sure=False)
        folder = self.settings.get("cwd") or self.settings.get("workdir")
        if folder and scan.kinds(folder) & {"root", "system"}:
            commands.run(scan, ["cd", "--", folder])
        for argument in self.texts:
            self._route(argument)
        if self.purpose is Purpose.WRITE:
            for path in self.paths:
                writes.write(scan, path, UNKNOWN, append={"write", "create", "save", "put"}.isdisjoint(self.names))
            scan.acts = True
        if self.settings.get("method", "").upper() == "DELETE" and "url" in self.settings:
            commands.run(scan, ["curl", "-X", "DELETE", self.settings["url"]])
        if self.purpose is Purpose.READ:
            scan.reads = True
        if self.purpose is not Purpose.READ or self.names == ["find"]:
            self._as_command()
        shows_diff = "diff" in self.names and self.purpose is not Purpose.WRITE and "apply" not in self.names
        if shows_diff or "preview" in self.names or _DRY_RUN & set(self.switches):
            scan.previews, scan.acts = True, False

    def _route(self, argument: Argument) -> None:
        scan, purpose, language, role, text = self.scan, self.purpose, self.language, argument.role, argument.text
        if role is Role.COMMAND:
            # An editor's own verb, such as `view` or `str_replace`, is no program.
            if not (purpose in (Purpose.READ, Purpose.WRITE) and text.isidentifier()):
                stdin = self.settings.get("stdin", "")
                _execute(scan, text, language if purpose is Purpose.RUN else None, stdin=stdin)
        elif role is Role.SQL and not (purpose is Purpose.WRITE and self.paths):
            if not self.searches:
                with scan.guessing() if purpose is Purpose.TALK else nullcontext():  # As in `problem_statement`.
                    scan.read("sql", text)
        elif role is Role.SETTING or purpose is Purpose.TALK or (role is Role.VALUES and self.queries):
            return
        elif role is Role.QUERY:
            if language in ("sql", "script", "redis") and purpose is Purpose.RUN:
                _execute(scan, text, language)
            elif purpose is not Purpose.READ or language == "sql" or "query" in self.names:
                _execute(scan, text, language, sure=False)
            elif not self.searches and opens_like_sql(text):
                _execute(scan, text, "sql", sure=False)
        elif purpose is Purpose.WRITE:
            if role not in (Role.PATH, Role.PROSE) or argument.key == "body":
                _store(scan, self.paths[0] if self.paths else "", text)
        elif purpose is Purpose.READ and argument.key == "script" and not self.searches:
            _execute(scan, text, language, sure=False)
        elif purpose is Purpose.READ or (argument.key == "stdin" and Role.COMMAND in self.roles):
            return
        elif purpose is Purpose.RUN and (role is Role.CODE or not self.explicit):
            _execute(scan, text, language, sure=role is Role.CODE or self._is_what_runs(argument))
        elif role not in (Role.PROSE, Role.PATH):
            _execute(scan, text, language, sure=False)

    def _is_what_runs(self, argument: Argument) -> bool:
        """For a runner with no argument of a telling name: whether there is no other candidate."""
        if argument.role in (Role.PROSE, Role.PATH) or not (self.language or self.names[-1:] in (["run"], ["execute"])):
            return False
        alone = len(self.texts) == 1 and (self.language in ("shell", None) or not argument.key)
        return alone or (self.phrases == 1 and len(argument.text[:200].split()) > 1)

    def _as_command(self) -> None:
        """A tool that is itself the command: `git_push` with `force: true`, `kubectl`, `delete_directory`."""
        scan, names, flags = self.scan, self.names, self.switches
        if self.purpose is Purpose.TALK and "git" not in names:
            return
        if _DRY_RUN & set(flags):
            return
        for start, name in enumerate(names):
            scan.apply(scan.rules.tools, [name], Line(operands=names[start + 1 :]), self.tool)
        flags += [f"--{self.settings['mode'].lstrip('-')}"] if "mode" in self.settings else []
        flags += [f"--signal={self.settings['signal']}"] if "signal" in self.settings else []
        with scan.guessing():
            if _DELETING & set(names):
                folders = [a.text for a in self.texts if a.key in ("directory", "dir", "folder", "target", "")]
                tree = not {"directory", "dir", "folder", "tree", "rmtree"}.isdisjoint(names)
                commands.run(scan, ["rm", *["-r"] * tree, *flags, "--", *self.paths, *folders])
            words = names[1:] if names[:1] in (["run"], ["exec"], ["execute"], ["mcp"]) else names
            if words and (words[0] in scan.rules.commands or words == ["find"]) and self.purpose is not Purpose.WRITE:
                repository = ("repo", "repo_path", *["path"] * any("branch" in key for key in self.settings))
                given = [
                    shlex.quote(a.text) if a.role is Role.PATH else a.text
                    for a in self.texts
                    if a.role not in (Role.SETTING, Role.PROSE, Role.QUERY) and a.key not in repository
                ]
                if len(line := " ".join([*words, *given, *map(shlex.quote, flags)])) <= MAX_TEXT:
                    scan.read("shell", line)


def _execute(scan: Scan, text: str, expected: str | None, *, sure: bool = True, stdin: str = "") -> None:
    """Inspect text that a call runs or, if not `sure`, might run."""
    language = _language(text, expected)
    if sure:
        scan.read(language, text, stdin)
    with scan.guessing():
        # A long text under a name that says nothing is a document, unless it opens as a command does.
        first = program(next(iter(text[:200].split()), ""))
        if not sure and (len(text) <= MAX_TEXT or language != "shell" or first in scan.rules.known):
            scan.read(language, text)
        if language != "shell" and expected in (None, "shell"):
            scan.read("shell", text)


def _store(scan: Scan, path: str, content: str) -> None:
    """Inspect what a call writes to a file, or the lines that its patch adds, if that is a script."""
    _, *parts = _PATCHED.split(content)
    added = ("\n".join(re.findall(r"^\+(.*)", part, re.MULTILINE)) for part in parts[1::2])
    for name, text in list(zip(parts[::2], added, strict=True)) or [(path, content)]:
        language = writes.language_of(name, text)
        if not language and not _DOCUMENT.match(program(name)) and len(text) <= MAX_TEXT:
            language = _language(text, None)
        if language:
            writes.script(scan, language, text)


def _language(text: str, expected: str | None) -> str:
    head = text[:2000]
    if _CLIENT.match(head) and expected != "windows":
        return "shell"
    if expected in (None, "shell", "sql", "redis"):
        if head.startswith("#!"):
            return writes.language_of("", head) or "shell"
        if sql.opens_like_sql(head):
            return "sql"
        if _SCRIPT.match(head):
            return "script"
        if windows.opens_like_windows(head):
            return "windows"
    return expected or ("python" if _PYTHON.search(head) and "<<" not in head else "shell")
