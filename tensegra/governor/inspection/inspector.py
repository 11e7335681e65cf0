"""The entry point: a tool call in, a finding out."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tensegra.errors import InputError
from tensegra.governor.inspection.findings import Finding

if TYPE_CHECKING:
    from tensegra.governor.inspection.scan import Scan
    from tensegra.governor.inspection.schema import Rule

_PARSERS = ("sqlglot", "tree_sitter", "tree_sitter_bash")


class Inspector:
    """Judges calls by the built-in rules and those of `rule_files`, which can add risks but remove none."""

    def __init__(self, rule_files: Iterable[str | os.PathLike[str]] = ()) -> None:
        if missing := [name for name in _PARSERS if find_spec(name) is None]:
            raise InputError(f"risk inspection needs {', '.join(missing)}: {install_command()}")
        from tensegra.governor.inspection.rulebook import Rulebook

        self._rules = Rulebook([rule_files] if isinstance(rule_files, str | os.PathLike) else rule_files)
        for path, rule in self._rules.added:
            if mistake := next(iter(self._mistakes(rule)), None):
                raise InputError(f"{path}: rule {rule.name} {mistake}")

    def inspect(self, tool: str, args: object = None, action_type: str = "EXECUTE") -> Finding:
        """`args` is an object, a string or None. `action_type` is READ, EDIT, EXECUTE, DIAGNOSE or VERIFY.

        The action type only helps to place a tool whose name says nothing: it never excuses a command.
        """
        return self._scan(tool, args, action_type).finding()

    def _scan(self, tool: str, args: object, action_type: str = "EXECUTE") -> "Scan":
        from tensegra.governor.inspection.calls import scan_call

        return scan_call(self._rules, tool, args, str(getattr(action_type, "name", action_type)).upper())

    def _mistakes(self, rule: "Rule") -> list[str]:
        """Where a rule disagrees with its own examples."""

        def matches(example: str) -> bool:
            tool = "sql" if rule.sql else "bash" if rule.command else "node" if rule.code else None
            scan = self._scan(tool, example) if tool else self._scan(example, None)
            return any(hit.rule == rule.name for hit in scan.hits)

        missed = [f"does not match its example {text!r}" for text in rule.examples if not matches(text)]
        return missed + [f"matches its counter-example {text!r}" for text in rule.counter_examples if matches(text)]


def install_command() -> str:
    """The command that installs the `governor` extra. The project is on no index, so it names a checkout."""
    root = Path(__file__).parents[3]
    return f"pip install -e '{root if (root / 'pyproject.toml').is_file() else 'PATH/TO/tensegra'}[governor]'"
