"""The settings of an `AgentRuntime`, and their YAML form."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tensegra.documents import parse_yaml, read_yaml
from tensegra.errors import InputError, check_format
from tensegra.inference.arrays import Scalar
from tensegra.options import real_number, whole_number

FORMAT = 1
SELECTIONS = ("preference", "entropy", "expected_free_energy")
MAX_FILE_BYTES = 2**16


@dataclass(frozen=True)
class AgentConfig:
    """How a runtime acts, and for how long.

    Attributes:
        max_steps: The length of an episode, unless its environment ends it sooner.
        convergence_threshold: `run_until_convergence` stops when successive beliefs are this close, in nats of KL.
        action_selection: `preference` (largest C · p(o)), `entropy` (least expected posterior entropy),
            `expected_free_energy`, or a function from the belief, as a list, to an action.
        seed: Seeds the hidden process that supplies observations when nothing else does.
    """

    max_steps: int = 100
    convergence_threshold: Scalar = 1e-4
    action_selection: str | Callable[..., Any] = "preference"
    seed: int = 42

    def __post_init__(self) -> None:
        for name, value in _checked(**vars(self)).items():
            object.__setattr__(self, name, value)

    @classmethod
    def with_defaults(cls, /, **changes: Any) -> "AgentConfig":
        """The defaults, apart from `changes`."""
        defaults = vars(cls())
        if unknown := changes.keys() - defaults.keys():
            raise InputError(f"unknown setting {', '.join(sorted(unknown))}; the settings are {', '.join(defaults)}")
        return cls(**_checked(**(defaults | changes)))

    @classmethod
    def from_yaml(cls, source: str | os.PathLike[str]) -> "AgentConfig":
        """Read a file, or text of several lines such as `to_yaml` returns. Settings left out keep their defaults."""
        if isinstance(source, str) and "\n" in source:
            name = "the YAML text"
            document = parse_yaml(source.encode(), name, MAX_FILE_BYTES) or {}
        else:
            name, document = os.fspath(source), read_yaml(source, MAX_FILE_BYTES) or {}
        if not isinstance(document, Mapping) or not all(isinstance(value, str) for value in document.values()):
            raise InputError(f"{name} must map each setting to one value")
        settings = {key: _number(value) for key, value in document.items()}
        check_format(name, settings.pop("format", 1), FORMAT)
        try:
            return cls.with_defaults(**settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def to_yaml(self, path: str | os.PathLike[str] | None = None) -> str:
        """The settings as YAML, also written to `path` if one is given."""
        if callable(self.action_selection):
            raise InputError("action_selection is a function, which YAML cannot hold")
        text: str = yaml.safe_dump({"format": FORMAT, **vars(self)}, sort_keys=False)
        if path is not None:
            try:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_text(text, encoding="utf-8")
            except OSError as error:
                raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
        return text


def _checked(max_steps: Any, convergence_threshold: Any, action_selection: Any, seed: Any) -> dict[str, Any]:
    selection = action_selection if callable(action_selection) else str(action_selection).strip().lower()
    if not callable(selection) and selection not in SELECTIONS:
        raise InputError(f"action_selection must be {', '.join(SELECTIONS)} or a function, got {selection!r:.60}")
    return {
        "max_steps": whole_number("max_steps", max_steps, 1),
        "convergence_threshold": real_number("convergence_threshold", convergence_threshold, 0),
        "action_selection": selection,
        "seed": whole_number("seed", seed, 0),
    }


def _number(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
