"""The built-in rules and a user's, indexed for matching."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from tensegra.errors import InputError
from tensegra.governor.inspection.lines import Line, parse
from tensegra.governor.inspection.paths import Paths
from tensegra.governor.inspection.patterns import Index, Pattern
from tensegra.governor.inspection.schema import Knowledge, Rule, RuleFile, load

_FOLDER = Path(__file__).with_name("rules")


@cache
def _built_in() -> tuple[Knowledge, list[RuleFile]]:
    knowledge = _FOLDER / "knowledge.yaml"
    files = [load(path, RuleFile) for path in sorted(_FOLDER.glob("*.yaml")) if path != knowledge]
    return load(knowledge, Knowledge), files


@cache
def built_in_rules() -> "Rulebook":
    """A rulebook never changes, so inspectors with no files of their own share one."""
    return Rulebook()


class Rulebook:
    def __init__(self, rule_files: Iterable[str | os.PathLike[str]] = ()) -> None:
        known, shipped = _built_in()
        files = list(shipped)
        self.rules = {rule.name: rule for file in files for rule in file.rules}
        self.added: list[tuple[str, Rule]] = []
        for path in rule_files:
            files.append(load(path, RuleFile))
            for rule in files[-1].rules:
                if self.rules.setdefault(rule.name, rule) is not rule:
                    raise InputError(f"{path}: there is already a rule named {rule.name!r}, and none can be replaced")
                self.added.append((os.fspath(path), rule))

        rules = self.rules.values()
        self.commands = Index((pattern, rule) for rule in rules for pattern in rule.command)
        self.statements = Index((pattern, rule) for rule in rules for pattern in rule.sql)
        self.tools = Index((pattern, rule) for rule in rules for pattern in rule.tool)
        self.code = [(expression, rule) for rule in rules for expression in rule.code]
        self.wrappers = Index((p, wrapper) for file in files for wrapper in file.wrappers for p in wrapper.command)
        self.paths = Paths(known.paths, [glob for file in files for glob in file.protected])
        self.previews = Index((pattern, True) for pattern in known.previews)
        self.exempt = Index((pattern, True) for pattern in known.exempt)
        self.filters = Index((pattern, len(pattern.operands)) for pattern in known.filters)
        self.read_only = Index((pattern, True) for pattern in known.read_only)
        self.prints = Index((pattern, what) for what, patterns in known.prints.items() for pattern in patterns)
        self.functions = {name.lower(): effect for effect, names in known.functions.items() for name in names}
        self.windows = Index((Pattern(name), True) for name in known.windows)
        self._abbreviating = known.abbreviating
        self._valued = {name: options for names, options in known.valued.items() for name in names.split()}
        # Being known spares a program the guesses made about unknown ones, so a user's file must not add to this.
        described = [p for file in shipped for rule in file.rules for p in rule.command]
        described += [p for file in shipped for wrapper in file.wrappers for p in wrapper.command]
        self.known = Index((pattern, True) for pattern in (*described, *known.read_only) if pattern.programs != ["*"])

    def line(self, name: str, words: Sequence[str], valued: Iterable[str] = (), own: int | None = None) -> Line:
        line = parse(words, {*self._valued.get(name, ()), *valued}, windows=name in self.windows, own=own)
        line.abbreviating = name in self._abbreviating
        return line
