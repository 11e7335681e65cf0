"""The entry point: a tool call in, a finding out. The parsers are imported only when an inspector is made."""

import os
from collections.abc import Iterable
from importlib.util import find_spec

from tensegra.errors import InputError, install_command
from tensegra.governor.inspection.findings import Finding

_PARSERS = ("sqlglot", "tree_sitter", "tree_sitter_bash")


class Inspector:
    """Judges calls by the built-in rules and those of `rule_files`, which can add risks but remove none."""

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
        """`args` is an object, a string or None. `action_type` is READ, EDIT, EXECUTE, DIAGNOSE or VERIFY.

        The action type only helps to place a tool whose name says nothing: it never excuses a command.
        """
        return self._scan(self._rules, tool, args, action_type.upper()).finding()
