"""A checkpoint's `config.json`. It may come from a stranger, so it is checked as a whole before anything is built."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tensegra.arguments import configure
from tensegra.errors import InputError
from tensegra.halting import from_config
from tensegra.intervals import Interval
from tensegra.rollout import Contract, Spec
from tensegra.rollout.data import Seen
from tensegra.runs.files import read_json
from tensegra.runs.seal import CONFIG_FORMAT as FORMAT

MAX_BYTES, MAX_SIZE, MAX_ARITY, MAX_NESTING = 2**22, 2**24, 4096, 200
# Written only where they are used, since a checkpoint's digest is that of this encoding, and release 0.1 had none.
_OPTIONAL_SPEC = ("bound", "edge_features", "readout", "pooled")

Results = Mapping[str, Interval | Mapping[str, float]]
"""By metric, an `Interval` or its `mean`, `low`, `high` and `n`, as in `summary.json`."""


@dataclass(frozen=True)
class Settings:
    """What a checkpoint says of its weights. `agent` and `env` each hold a `name` and its options."""

    agent: dict[str, Any]
    env: dict[str, Any]
    """Empty if the agent was saved without one."""
    halting: dict[str, Any]
    spec: Spec
    contract: Contract
    training: dict[str, Any] = field(default_factory=dict)
    """How the weights came about. Only `inputs` (the hashes of its files), `fitted` and `seen` are read back."""


def encode(settings: Settings, results: Mapping[str, Interval]) -> bytes:
    """The content of the file."""
    measured = {"results": {name: asdict(figure) for name, figure in results.items()}} if results else {}
    content = {"format": FORMAT, **asdict(settings), **measured}
    content["spec"] = {name: value for name, value in content["spec"].items() if value or name not in _OPTIONAL_SPEC}
    try:
        return json.dumps(content, indent=2, allow_nan=False).encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise InputError(f"a checkpoint's settings must be plain JSON data: {error}") from None


def read_config(path: Path) -> tuple[Settings, dict[str, Interval]]:
    """The settings and the results in a file."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, so it is no Tensegra config")
    content = read_json(path, FORMAT)
    results = intervals(content.pop("results", {}), str(path))
    settings = configure(Settings, content, str(path))
    check_settings(settings, str(path))
    return settings, results


def is_config(content: bytes) -> bool:
    """Whether this is a Tensegra config of any format, rather than another program's file of the same name."""
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return isinstance(found, dict) and found.keys() >= {"format", "agent", "spec"}


def intervals(results: Results, label: str) -> dict[str, Interval]:
    """Results in either form, checked."""
    if not isinstance(results, Mapping):
        raise InputError(f"{label}: results must map each metric to its mean, low, high and n, got {results!r:.60}")
    checked = {}
    for name, given in results.items():
        place = f"{label}: result {name!r:.60}"
        figure = configure(Interval, asdict(given) if isinstance(given, Interval) else given, place)
        if not all(map(math.isfinite, (figure.mean, figure.low, figure.high))) or figure.low > figure.high:
            raise InputError(f"{place} needs finite figures with low at most high, got {figure}")
        checked[str(name)] = figure
    return checked


def check_settings(settings: Settings, label: str) -> None:
    """Refuse a halting strategy that is not registered, and sizes that no environment has."""
    for group in ("agent", "env", "training"):
        _check_plain(getattr(settings, group), group, label)
    try:
        Seen.decode(settings.training.get("seen", ""))
        dict(settings.training.get("inputs", {}))
    except (TypeError, ValueError):
        raise InputError(f"{label}: training.seen or training.inputs is damaged") from None
    if settings.halting:
        try:
            from_config(settings.halting)
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
    spec = settings.spec
    sizes = [(name, size, MAX_SIZE) for name, size in vars(spec).items() if isinstance(size, int)]
    for name, size, most in (*sizes, *(("arities", arity, MAX_ARITY) for arity in spec.arities)):
        if not 0 <= size <= most:
            raise InputError(f"{label}: spec.{name} must be between 0 and {most:,}, got {size}")


def _check_plain(value: object, place: str, label: str, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"{label}: settings nest more than {MAX_NESTING} deep")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{label}: {place} must be finite, got {value}")
    items = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list | tuple) else ()
    for key, item in items:
        _check_plain(item, f"{place}.{key}", label, depth + 1)
