"""Which way a metric is better. An environment, a task or an audit declares it; nothing else may assume it."""

from collections.abc import Iterable, Mapping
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


@runtime_checkable
class DeclaresDirections(Protocol):
    """An environment or a task that says which way its metrics are better."""

    @property
    def metric_directions(self) -> Directions:
        """By a metric's name. `error` also stands for `error/NAME`. Leave out a metric that is neither good nor bad."""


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
