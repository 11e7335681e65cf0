"""What a metric is: which way it is better, how it is averaged, and whether a report leads with it.

The environment, task or audit that defines a metric declares these, and each run stores them. Nothing else may assume
them from a metric's name.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias, get_args, runtime_checkable

from tensegra.errors import InputError

Direction: TypeAlias = Literal["higher", "lower"]
Directions: TypeAlias = Mapping[str, Direction]

RESERVED: Directions = {
    "utility": "higher",
    "success": "higher",
    "microsteps": "lower",
    "flops": "lower",
    "truncated": "lower",
}
"""The metrics that the loop computes, or that the trainer selects checkpoints by. They mean the same everywhere."""
COMPUTE = ("flops", "microsteps")
"""Those of them that count an episode's work."""


@runtime_checkable
class DeclaresDirections(Protocol):
    """An environment or a task that says which way its metrics are better."""

    @property
    def metric_directions(self) -> Directions:
        """By a metric's name. `error` also stands for `error/NAME`. Leave out a metric that is neither good nor bad."""


@dataclass(frozen=True)
class MetricKinds:
    """The metrics that are more than a plain mean with Student's interval.

    Attributes:
        rates: Those that are 0 or 1 in each episode. They get Wilson's interval. `exact` also stands for `exact/NAME`.
        pooled: Those that are a share of an episode's opportunities, each with the metric that counts the
            opportunities. Their figure is all events over all opportunities, and not the mean of the shares.
        headlines: Those that a report leads with, the most telling first.
        compute: Those that count an episode's work. A report plots utility against each.
    """

    rates: Sequence[str] = ()
    pooled: Mapping[str, str] = field(default_factory=dict)
    headlines: Sequence[str] = ()
    compute: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not all(isinstance(names, list | tuple) for names in (self.rates, self.headlines, self.compute)):
            raise InputError(f"rates, headlines and compute must be lists of metrics' names, got {self!r:.200}")
        if not isinstance(self.pooled, Mapping):
            raise InputError(f"pooled must map each share to the metric that counts it, got {self.pooled!r:.60}")

    def is_rate(self, metric: str) -> bool:
        """Whether the metric is among `rates`, or its family is: the part of its name before a slash."""
        return metric in self.rates or metric.partition("/")[0] in self.rates


@runtime_checkable
class DeclaresMetricKinds(Protocol):
    """An environment or a task that declares the kinds of its metrics."""

    @property
    def metric_kinds(self) -> MetricKinds:
        """Of its own metrics. The reserved ones need no declaration."""


def kinds_of(env: object) -> MetricKinds:
    """The kinds that an environment or a task declares, with those of the reserved metrics."""
    own = env.metric_kinds if isinstance(env, DeclaresMetricKinds) else MetricKinds()
    if not isinstance(own, MetricKinds):
        raise InputError(f"{type(env).__name__}.metric_kinds must be a tensegra.rollout.MetricKinds, got {own!r:.60}")
    headlines = tuple(dict.fromkeys(("success", *own.headlines, "utility")))
    return MetricKinds(("success", "truncated", *own.rates), dict(own.pooled), headlines, (*COMPUTE, *own.compute))


def check_direction(name: str, direction: object) -> None:
    """Refuse anything but `higher` and `lower`."""
    if direction not in get_args(Direction):
        raise InputError(f"the direction of {name} must be 'higher' or 'lower', got {direction!r:.60}")


def declared_by(env: object) -> dict[str, Direction]:
    """The directions that an environment or a task declares, with the reserved ones."""
    declared = env.metric_directions if isinstance(env, DeclaresDirections) else {}
    if not isinstance(declared, Mapping):
        raise InputError(f"{type(env).__name__}.metric_directions must map names to 'higher' or 'lower'")
    for name, direction in declared.items():
        check_direction(f"{type(env).__name__}'s metric {name!r}", direction)
        if RESERVED.get(name, direction) != direction:
            raise InputError(
                f"{type(env).__name__} declares that {direction} {name} is better, but that name is reserved for a "
                f"metric of which {RESERVED[name]} is; negate it, or give it another name"
            )
    return {**declared, **RESERVED}


def direction_of(metric: str, declared: Directions) -> Direction | None:
    """That of the metric itself, or else of its family, the part before a slash."""
    return declared.get(metric) or declared.get(metric.partition("/")[0])


def directions_of(metrics: Iterable[str], declared: Directions) -> dict[str, Direction]:
    """Those that are known, each under the metric's whole name, as a run's summary keeps them."""
    return {metric: direction for metric in metrics if (direction := direction_of(metric, declared))}
