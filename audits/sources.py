"""The runs that a patch can come from: an episode's twin, or the same episode with what is shown corrupted.

Each is an environment or a task of its own, so that an audit plays it as it does the original.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from tensegra import InputError
from tensegra.batches import batched
from tensegra.rollout import (
    Action,
    Env,
    Episodes,
    Examples,
    InterchangeVariants,
    Intervention,
    Moment,
    Observation,
    Returns,
    ReturnsVariants,
    Task,
    Transition,
)
from tensegra.rollout.evaluation import batch_size_of
from tensegra.runs import Subject

from .returns import drop
from .structure import corruptions_of
from .twins import Source

TWIN = "twin"


@dataclass(frozen=True)
class PairedRuns:
    """The same episodes, as they are and in a source. `start` is that of `Twins`."""

    name: str
    base: Subject
    source: Subject
    start: int = 0

    def batches(self, most: int | None = None) -> list["PairedRuns"]:
        """Each is one batch, so that its two runs line up row by row, and what is recorded of them stays small."""
        size = self.base.batch_size or min(usual := batch_size_of(self.base.env), most or usual)

        def part(subject: Subject, episodes: Episodes) -> Subject:
            return replace(subject, episodes=episodes, batch_size=len(episodes), must_apply=False)

        batches = self.base.episodes.batches(size)
        return [replace(self, base=part(self.base, batch), source=part(self.source, batch)) for batch in batches]


def paired_runs(subject: Subject, name: str | None, *, twins: bool = True) -> PairedRuns:
    """With the source of this name, or else the first that the environment offers. Unless `twins`, a corruption."""
    env, offered = subject.env, _sources(subject)
    if not twins:
        offered.pop(TWIN, None)
    if (name := name or next(iter(offered))) not in offered:
        kind = "source" if twins else "corruption"
        raise InputError(f"{type(env).__name__} has no {kind} {name!r}; choose from {', '.join(offered)}")
    base, source, start = offered[name]()
    return PairedRuns(name, replace(subject, env=base), replace(subject, env=source), start)


def source_names(subject: Subject) -> list[str]:
    """Those that the environment offers, the narrowest first."""
    return list(_sources(subject))


def _sources(subject: Subject) -> dict[str, Callable[[], tuple[Any, Any, int]]]:
    """By name, how to make the base, the source and the first microstep that counts."""
    env = subject.env
    if isinstance(env, Task):
        return {"other": lambda: (env, OtherInputs(env, subject.episodes), 0)}

    def twin() -> tuple[Any, Any, int]:
        twins = cast(InterchangeVariants, env).twins()
        return twins.env, Source(twins), twins.start

    def corrupted(corruption: Intervention, *, returns: bool = False) -> tuple[Any, Any, int]:
        base = env.where_returns_matter() if returns and isinstance(env, ReturnsVariants) else env
        return base, _Corrupted(base, partial(_on_returns, corruption) if returns else corruption), 0

    sources: dict[str, Callable[[], tuple[Any, Any, int]]] = {}
    if isinstance(env, InterchangeVariants):
        sources[TWIN] = twin
    if env.spec.return_width and isinstance(env, ReturnsVariants):
        sources["wrong_value"] = partial(corrupted, lambda returns, _: env.falsify(returns), returns=True)
    if env.spec.return_width:
        sources["drop"] = partial(corrupted, drop, returns=True)
    shown = {"blank": _blank, **corruptions_of(env)}
    return sources | {name: partial(corrupted, corruption) for name, corruption in shown.items()}


def _blank(observation: Observation, moment: Moment) -> Observation:
    return replace(observation, features=torch.zeros_like(observation.features))


def _on_returns(corruption: Intervention, observation: Observation, moment: Moment) -> Observation:
    return replace(observation, returns=cast(Returns, corruption(observation.returns, moment)))


@batched
class _Clocked:
    state: Any
    episodes: Episodes
    microstep: int = 0


class _Corrupted:
    """An environment that shows each observation through an intervention. Its own rules are untouched."""

    def __init__(self, env: Env, corruption: Intervention) -> None:
        self.env, self.spec, self.corruption = env, env.spec, corruption

    def reset(self, episodes: Episodes) -> _Clocked:
        return _Clocked(self.env.reset(episodes), episodes)

    def observe(self, now: _Clocked) -> Observation:
        seen, live = self.env.observe(now.state), torch.ones(len(now.episodes), dtype=torch.bool)
        shown: Observation = self.corruption(seen, Moment(now.microstep, now.episodes, live, now.state, seen.present))
        return shown

    def step(self, now: _Clocked, action: Action) -> Transition:
        transition = self.env.step(now.state, action)
        return replace(transition, state=_Clocked(transition.state, now.episodes, now.microstep + 1))

    def metrics(self, now: _Clocked) -> Mapping[str, Tensor]:
        return self.env.metrics(now.state)


class OtherInputs:
    """A supervised task in which each of these episodes keeps its targets, and has the inputs of the next."""

    def __init__(self, task: Task, episodes: Episodes) -> None:
        self.task, self.spec, self.losses, self.scores = task, task.spec, task.losses, task.scores
        self._next = dict(zip(episodes.index.tolist(), episodes.index.roll(-1).tolist(), strict=True))

    def others(self, episodes: Episodes) -> Examples:
        """The examples whose inputs these episodes get, with their own targets."""
        return self.task.examples(
            replace(episodes, index=torch.tensor([self._next[i] for i in episodes.index.tolist()]))
        )

    def examples(self, episodes: Episodes) -> Examples:
        return Examples(self.others(episodes).inputs, self.task.examples(episodes).targets)
