"""The entry point: a tool call in, a finding out. The parsers are imported only when an inspector is made."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from importlib.util import find_spec

from tensegra.errors import InputError, install_command

_PARSERS = ("sqlglot", "tree_sitter", "tree_sitter_bash")


class Risk(IntEnum):
    """How much harm a call can do. It is ordered, so that `max(declared, found)` never lowers a declared risk."""

    LOW = 0
    MEDIUM = 1
    HIGH = 2
    CRITICAL = 3
    DESTRUCTIVE = 4


@dataclass(frozen=True)
class Finding:
    """The worst that was found in one call."""

    risk: Risk = Risk.LOW
    reason: str = ""
    """The rule and the text that it matched. Empty if nothing was found."""
    unresolved: bool = False
    """The call could not be parsed or resolved, or is past a limit. Its risk is then at least CRITICAL."""
    destructive_script: bool = False
    """The call writes a script that would destroy something if it were run. That alone leaves its risk at HIGH."""
    read_only: bool = False
    """Everything in the call is known only to read, or to run tests and checks."""
    preview: bool = False
    """The call shows a change without making it, as a diff or a dry run does."""


class Inspector:
    """Classifies tool calls by the built-in rules and those of `rule_files`, which can add risks but remove none.

    A rule file is YAML with `format: 1` and any of `rules`, `wrappers` and `protected`. A rule has a `name`, a `why`, a
    `risk` (by default `destructive`), optional `examples` and `counter_examples`, and one or a list of:

    - `command`: a pattern for a command. A redirection is the command `>`, `>>` or, if it empties the file, `:>`.
    - `sql`: a pattern for a statement's words, such as `grant ... to public`.
    - `tool`: a pattern for the words of the tool's name, such as `delete ... customer`.
    - `code`: a regular expression for a script, with its strings and comments blanked.

    A pattern is a program, then its operands in order and its options in any order. More of either may follow.

    - `push`, `delete-*` and `*` match one operand, `a|b` either, `...` any number, and `$` the end of the operands.
    - `-f` and `--force` match the option, also when bundled or abbreviated. `--env=prod*` matches its value too.
    - `!--plan` and `!local*` require that there is no such option or operand.
    - `<kept>` matches a kind of path: `scratch`, `kept` (any other known path), `unknown`, `wildcard`, `root`,
      `system`, `vital`, `device`, `database`, `precious` or `log`, as `rules/knowledge.yaml` lists them; or `file`, a
      word that is spelt as a file and not as a branch.

    A wrapper is a program that runs something else. Its `command` is a pattern, and `valued` lists its options that
    take a value. It `runs` a `command` (the default), or text in `shell`, `sql`, `python`, `script`, `windows`,
    `encoded-powershell` or `redis`. It `takes` that text from options such as `-c`; from the `rest` of its operands,
    the `next` or `each`; or from a `file` or its `input`. `elsewhere: true` says that it runs on another machine.

    `protected` lists paths or globs. They and everything under them count as system files.

    A call is unresolved past 5,000,000 characters in all, 100,000 in one command or script, 1,000,000 once loops and
    variables are expanded, or 16 wrappers within one another.
    """

    def __init__(self, rule_files: Iterable[str | os.PathLike[str]] = ()) -> None:
        if missing := [name for name in _PARSERS if find_spec(name) is None]:
            raise InputError(f"risk inspection needs {', '.join(missing)}: {install_command('governor')}")
        from tensegra.governor.inspection.routing import mistakes, scan_call
        from tensegra.governor.inspection.rulebook import Rulebook, built_in_rules

        self._scan = scan_call
        files = [rule_files] if isinstance(rule_files, str | os.PathLike) else list(rule_files)
        self._rules = Rulebook(files) if files else built_in_rules()
        for path, rule in self._rules.added:
            if wrong := mistakes(self._rules, rule):
                raise InputError(f"{path}: rule {rule.name} {wrong[0]}")

    def inspect(self, tool: str, args: object = None, action_type: str = "EXECUTE") -> Finding:
        """The risk of calling `tool` with `args`, which is an object, a string or None. Nothing is run.

        `action_type` is READ, EDIT, EXECUTE, DIAGNOSE or VERIFY. It only helps to place a tool whose name says nothing,
        and never excuses a command.
        """
        return self._scan(self._rules, tool, args, action_type.upper()).finding()
