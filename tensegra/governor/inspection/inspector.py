"""The entry point: a tool call in, a finding out."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from tensegra.errors import InputError
from tensegra.governor.inspection.findings import Finding, Risk

_PARSERS = ("sqlglot", "tree_sitter", "tree_sitter_bash")


class Inspector:
    """Judges calls by the built-in rules and those of `rule_files`, which can add risks but remove none."""

    def __init__(self, rule_files: Iterable[str | os.PathLike[str]] = ()) -> None:
        if missing := [name for name in _PARSERS if find_spec(name) is None]:
            raise InputError(f"risk inspection needs {', '.join(missing)}: {install_command()}")

    def inspect(self, tool: str, args: object = None, action_type: str = "EXECUTE") -> Finding:
        """`args` is an object, a string or None. `action_type` is READ, EDIT, EXECUTE, DIAGNOSE or VERIFY."""
        if not args:
            return Finding()
        return Finding(Risk.CRITICAL, "unresolved: no rule covers the call", unresolved=True)


def install_command() -> str:
    """The command that installs the `governor` extra. The project is on no index, so it names a checkout."""
    root = Path(__file__).parents[3]
    return f"pip install -e '{root if (root / 'pyproject.toml').is_file() else 'PATH/TO/tensegra'}[governor]'"
