"""What a study declares before it runs (its arms, seeds, splits and what will be reported), read from YAML.

An arm's settings of `env`, `agent`, `halting`, `precision`, `compile`, `resting` and `batch_size` hold in its
evaluations too. A split's settings come after them, and cannot change the agent. An agent that reads the hidden state
is not trained, and is evaluated once a split. A training job never reads a held-out split. With `audit: all`, each
figure's name begins with `AUDIT/`. A protocol may have 1 MB and 10,000 jobs.
"""

import re
import reprlib
from collections.abc import Collection, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from tensegra.documents import read_yaml
from tensegra.errors import InputError, check_format, suggest
from tensegra.metrics import Direction

FORMAT = 1
MAX_JOBS = 10_000
_NAME = re.compile(r"[A-Za-z0-9_]([A-Za-z0-9_.+-]{0,62}[A-Za-z0-9_+-])?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Text = Annotated[str, Field(min_length=1, max_length=10_000)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
MAX_BYTES = 1_000_000
SHIPPED = Path(__file__).parent
_TAG = "tag:yaml.org,2002:"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SHAPES = {"tuple_type": "a list", "dict_type": "a mapping", "model_type": "a mapping", "string_type": "text"}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return {} if content is None else content
        return {key: value for key, value in content.items() if value is not None or key not in cls.model_fields}


class Arm(_Section):
    settings: Texts = ()
    weights: Text | None = None
    """Another arm, whose checkpoints this one evaluates under its `settings`."""
    init_from: Text | None = None
    """Another arm, from whose checkpoint of the same seed this one's training starts."""


class Split(_Section):
    settings: Texts = ()
    episodes: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    split: Literal["held_out", "selection", "train"] = "held_out"
    arms: Annotated[Texts, Field(min_length=1)] | None = None
    audit: Text | None = None
    """In place of a plain evaluation. The `settings` are then those of `tensegra audit`."""
    evaluation_seed: Seed | None = None
    """In place of the protocol's."""


class Endpoint(_Section):
    split: Text
    metric: Text
    minus: Text | None = None
    """A second metric, whose figure is subtracted in each seed."""
    better: Direction | None = None
    """By default, what the metric declares. That is written here when the study is frozen."""


class Contrast(_Section):
    """The arm's gain over each baseline: positive where the arm is better."""

    endpoint: Text
    arm: Text
    baseline: Annotated[Texts, Field(min_length=1)]
    at_least: FiniteFloat | None = None
    above: FiniteFloat | None = None
    judged_on: Literal["interval", "estimate"] = "interval"
    """What `at_least` and `above` bound: the interval's lower end, or the mean."""

    @property
    def bounded(self) -> bool:
        return self.at_least is not None or self.above is not None


class Target(_Section):
    """Bounds on the endpoint itself, which must hold in every seed."""

    endpoint: Text
    arm: Text
    at_least: FiniteFloat | None = None
    at_most: FiniteFloat | None = None


class Gate(_Section):
    """Met if every one of these is, against each of its baselines."""

    contrasts: Texts = ()
    targets: Texts = ()


class Curve(_Section):
    x: Text
    metric: Text
    lines: Annotated[
        dict[Text, Annotated[dict[FiniteFloat, tuple[Text, Text]], Field(min_length=1)]], Field(min_length=1)
    ]
    """For each line, the arm and the split at each x."""


class Protocol(_Section):
    format: int
    question: Text
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1, max_length=1000)]
    evaluation_seed: Seed = 0
    settings: Texts = ()
    arms: Annotated[dict[str, Arm], Field(min_length=1)]
    splits: Annotated[dict[str, Split], Field(min_length=1)]
    endpoints: Annotated[dict[str, Endpoint], Field(min_length=1)]
    contrasts: dict[str, Contrast] = {}
    targets: dict[str, Target] = {}
    gates: dict[str, Gate] = {}
    curves: dict[str, Curve] = {}
    overrides: Texts = ()
    """For every training job, after the arm's own. The command line's settings are added here."""

    def arms_of(self, split: str) -> tuple[str, ...]:
        """The arms that are evaluated on a split, in the protocol's order."""
        return tuple(arm for arm in self.arms if arm in (self.splits[split].arms or self.arms))

    def seed_of(self, split: str) -> int:
        """The seed that chooses a split's episodes."""
        own = self.splits[split].evaluation_seed
        return self.evaluation_seed if own is None else own

    def direction(self, contrast: str) -> Direction:
        """Which way a contrast's gain lies. It is never guessed."""
        name = self.contrasts[contrast].endpoint
        if (better := self.endpoints[name].better) is None:
            raise InputError(
                f"contrasts.{contrast}: nothing declares whether a higher or a lower {self.endpoints[name].metric} is "
                f"better; check that metric's name, or give endpoints.{name} `better: higher` or `better: lower`"
            )
        return better

    def reported(self) -> dict[tuple[str, str], list[str]]:
        """The metrics that endpoints and curves take from each split and arm."""
        cells = [
            (endpoint.split, arm, metric)
            for endpoint in self.endpoints.values()
            for arm in self.arms_of(endpoint.split)
            for metric in (endpoint.metric, endpoint.minus)
            if metric is not None
        ]
        for curve in self.curves.values():
            cells += [(split, arm, curve.metric) for line in curve.lines.values() for arm, split in line.values()]
        metrics: dict[tuple[str, str], list[str]] = {}
        for split, arm, metric in dict.fromkeys(cells):
            metrics.setdefault((split, arm), []).append(metric)
        return metrics

    @model_validator(mode="after")
    def _check(self) -> "Protocol":
        for section in ("arms", "splits", "endpoints", "contrasts", "targets", "gates", "curves"):
            _check_names(section, getattr(self, section))
        _check_distinct("seeds", self.seeds)
        evaluations = sum(len(split.arms or self.arms) for split in self.splits.values())
        if (jobs := len(self.seeds) * (len(self.arms) + evaluations)) > MAX_JOBS:
            raise InputError(f"seeds × arms × splits make {jobs:,} jobs, and the limit is {MAX_JOBS:,}")
        for name, arm in self.arms.items():
            if arm.weights is not None:
                _check_known(f"arms.{name}.weights", "arm", arm.weights, self.arms)
                if self.arms[arm.weights].weights is not None:
                    raise InputError(f"arms.{name}.weights: {arm.weights!r} is not trained; name an arm that is")
            if arm.init_from is not None:
                _check_known(f"arms.{name}.init_from", "arm", arm.init_from, self.arms)
                if arm.weights is not None:
                    raise InputError(f"arms.{name}: give weights or init_from, not both")
                if (start := self.arms[arm.init_from]).weights or start.init_from:
                    raise InputError(f"arms.{name}.init_from: name an arm with no weights or init_from of its own")
        for name, split in self.splits.items():
            _check_distinct(f"splits.{name}.arms", split.arms or ())
            for member in split.arms or ():
                _check_known(f"splits.{name}.arms", "arm", member, self.arms)
        for name, endpoint in self.endpoints.items():
            _check_known(f"endpoints.{name}.split", "split", endpoint.split, self.splits)
            _check_distinct(f"endpoints.{name}: metric and minus", (endpoint.metric, endpoint.minus))
        for place, member, evaluated in self._references():
            _check_known(place, "arm", member, self.arms)
            _check_known(place, "split", evaluated, self.splits)
            if member not in self.arms_of(evaluated):
                raise InputError(f"{place}: arm {member!r} is not among splits.{evaluated}.arms")
        for name, contrast in self.contrasts.items():
            _check_distinct(f"contrasts.{name}: arm and baseline", (contrast.arm, *contrast.baseline))
            if contrast.judged_on == "estimate" and not contrast.bounded:
                raise InputError(f"contrasts.{name}: judged_on needs at_least or above")
        for name, target in self.targets.items():
            if target.at_least is None and target.at_most is None:
                raise InputError(f"targets.{name}: give at_least or at_most")
        for name, gate in self.gates.items():
            self._check_gate(f"gates.{name}", gate)
        return self

    def _check_gate(self, place: str, gate: Gate) -> None:
        if not gate.contrasts and not gate.targets:
            raise InputError(f"{place}: give contrasts or targets")
        _check_distinct(f"{place}.contrasts", gate.contrasts)
        _check_distinct(f"{place}.targets", gate.targets)
        for name in gate.contrasts:
            _check_known(f"{place}.contrasts", "contrast", name, self.contrasts)
            if not self.contrasts[name].bounded:
                raise InputError(f"{place}.contrasts: {name!r} has no at_least or above, so it cannot be met")
        for name in gate.targets:
            _check_known(f"{place}.targets", "target", name, self.targets)

    def _references(self) -> Iterator[tuple[str, str, str]]:
        """Each place that needs an arm's result on a split."""
        sections: dict[str, Mapping[str, Contrast | Target]] = {"contrasts": self.contrasts, "targets": self.targets}
        for section, entries in sections.items():
            for name, entry in entries.items():
                _check_known(f"{section}.{name}.endpoint", "endpoint", entry.endpoint, self.endpoints)
                split = self.endpoints[entry.endpoint].split
                yield f"{section}.{name}.arm", entry.arm, split
                for baseline in entry.baseline if isinstance(entry, Contrast) else ():
                    yield f"{section}.{name}.baseline", baseline, split
        for name, curve in self.curves.items():
            for label, line in curve.lines.items():
                for x, (arm, split) in line.items():
                    yield f"curves.{name}.lines.{label}.{x:g}", arm, split


def _check_names(section: str, names: Collection[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not _NAME.fullmatch(name) or _WINDOWS_DEVICE.fullmatch(name):
            raise InputError(
                f"{section}: {name!r:.80} is not safe as a folder's name; "
                "use up to 64 of A-Z a-z 0-9 _ . + - and start with a letter or a digit"
            )
        if seen.setdefault(name.lower(), name) != name:
            raise InputError(f"{section}: {seen[name.lower()]!r} and {name!r} differ only by case")


def _check_distinct(place: str, values: tuple[object, ...]) -> None:
    if repeated := [value for rank, value in enumerate(values) if value in values[:rank]]:
        raise InputError(f"{place}: {repeated[0]!r} is given twice")


def _check_known(place: str, kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"{place}: there is no {kind} {name!r}; {suggest(name, list(known))}")


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type: YAML 1.1 reads the name `off` as false, and `1e-3` as text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (f"{_TAG}null", f"{_TAG}merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    yaml_constructors = {  # noqa: RUF012
        tag: construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.removeprefix(_TAG) in ("null", "str", "seq", "map")
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: set[str | float] = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                key.tag, text = f"{_TAG}str", key.value.strip()
                if (meaning := float(text) if _NUMBER.fullmatch(text) else text) in seen:
                    raise yaml.MarkedYAMLError(problem=f"the key {text!r} is given twice", problem_mark=key.start_mark)
                seen.add(meaning)
        return super().construct_mapping(node, deep)


def shipped() -> dict[str, Path]:
    """The protocols that come with the package, by name: in `protocols`, or in the folder of a study with code."""
    return {path.stem: path for path in sorted(SHIPPED.glob("*/*.yaml"), key=lambda path: path.stem)}


def find(study: str) -> Path:
    """A shipped study by its name, or else a file."""
    if study in shipped():
        return shipped()[study]
    if (path := Path(study).expanduser()).is_file():
        return path
    names = f"; {suggest(study, list(shipped()))}" if shipped() else ""
    raise InputError(f"study={study} is neither a protocol file nor a shipped study{names}")


def read_protocol(path: Path) -> Protocol:
    """A protocol whose keys, types and references have been checked. Its overrides are checked by `plan`."""
    return validate(read_yaml(path, MAX_BYTES, _Loader), str(path))


def validate(content: object, source: str) -> Protocol:
    """A protocol from plain data. `source` names where that came from."""
    if not isinstance(content, dict) or not isinstance(found := content.get("format"), str | int):
        raise InputError(f"{source} is not a protocol: it has no line `format: {FORMAT}`")
    check_format(source, found, FORMAT)
    try:
        return Protocol.model_validate(content)
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the spelling is the better thing to report.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    *parents, key = map(str, first["loc"] or ("",))
    place = ".".join(part for part in (*parents, key) if part != "[key]")
    if first["type"] == "value_error":
        cause = str(first["ctx"]["error"])
    elif first["type"] == "extra_forbidden":
        section = Protocol.model_fields[parents[0]].annotation if parents else None
        schema = get_args(section)[1] if section else Protocol
        cause = f"{place}: unknown key; {suggest(key, list(schema.model_fields))}"
    elif first["type"] == "missing":
        cause = f"{place} is missing"
    else:
        expected = f"expected {_SHAPES[first['type']]}" if first["type"] in _SHAPES else first["msg"].lower()
        cause = f"{place}: {expected}, got {reprlib.repr(first['input'])}"
    raise InputError(f"{source}: {cause}")
