"""What has been compared so far, and what did not agree."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .files import data_hash, text_hash


@dataclass(frozen=True)
class Near:
    """A recomputed number, and how far the rounding in the files may have moved the reported one."""

    value: float
    tolerance: float


Fields = Mapping[str, Any]
"""What is said of one figure, by name. A recomputed number is a `Near`; anything else must be equal."""


@dataclass(frozen=True)
class Mismatch:
    """One thing that a file reports, and that the records do not bear out."""

    subject: str
    """A figure's name, or that of a hash or a setting."""
    file: str
    message: str


@dataclass
class Verification:
    """The outcome of verifying one folder: what was checked, and each mismatch."""

    kind: str
    figures: set[str] = field(default_factory=set)
    hashes: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)
    unfinished: str | None = None
    notes: list[str] = field(default_factory=list)

    def fail(self, subject: str, file: str, message: str) -> None:
        self.mismatches.append(Mismatch(subject, file, message))

    def compare(self, subject: str, file: str, reported: Fields, expected: Fields, source: str = "the records") -> None:
        """Note the first field that differs. One that is not reported counts as null."""
        for name, wanted in expected.items():
            if not _agree(given := reported.get(name), wanted):
                return self.fail(subject, file, f"{name} is {_shown(given)}, but {source} give {_shown(wanted)}")
        return None

    def compare_figures(
        self, file: str, reported: Mapping[str, Fields], expected: Mapping[str, Fields], optional: Collection[str] = ()
    ) -> None:
        """Each figure by name, both ways. A field in `optional` is compared only where it is reported."""
        self.figures.update(expected)
        for name, wanted in expected.items():
            if (given := reported.get(name)) is None:
                self.fail(name, file, "follows from the records, but is not reported")
            else:
                self.compare(name, file, given, {k: v for k, v in wanted.items() if k in given or k not in optional})
        for name in (name for name in reported if name not in expected):
            self.fail(name, file, "is reported, but the records give no such figure")

    def check_hash(self, subject: str, file: str, recorded: object, content: str | Mapping[str, Any]) -> None:
        """`file` is the one that records the hash."""
        self.hashes += 1
        found = text_hash(content) if isinstance(content, str) else data_hash(content)
        if found != recorded:
            self.fail(subject, file, f"has changed: its hash is {found:.12}, and the recorded one is {recorded!s:.12}")


def _agree(given: object, wanted: object) -> bool:
    if isinstance(wanted, Near):
        low, high = wanted.value - wanted.tolerance, wanted.value + wanted.tolerance
        return isinstance(given, int | float) and not isinstance(given, bool) and low <= given <= high
    return given == wanted and isinstance(given, bool) == isinstance(wanted, bool)


def _shown(value: object) -> str:
    value = value.value if isinstance(value, Near) else value
    return f"{value:.12g}" if isinstance(value, float) else f"{json.dumps(value, ensure_ascii=False):.80}"
