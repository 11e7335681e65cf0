"""What `tensegra audit` asks of an audit, ours or a plug-in's, and what it lends one.

An audit is a config dataclass under the entry point `tensegra.audits`. `audit=all` builds it with its defaults.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, runtime_checkable

from torch import Tensor

from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.intervals import Figure, HeatMap, Interval, measure
from tensegra.rollout import Agent, Env, Episodes, Intervention, Microstep, PrivilegedAgent, Task, evaluate
from tensegra.rollout.evaluation import batch_size_of
from tensegra.rollout.repeats import distinct_episodes, with_repeats_blank


@dataclass(frozen=True)
class Subject:
    """An agent in an environment, and the episodes to audit. `dataclasses.replace` gives one that plays others."""

    env: Env
    agent: Agent | PrivilegedAgent
    episodes: Episodes
    halting: Strategy | None = None
    batch_size: int | None = None
    progress: Callable[[Microstep], None] | None = None
    """Shown every microstep that is played, to move a progress bar. It may be one that is `on_device`."""
    must_apply: bool = True
    """Whether an intervention that never applies is an error. In a few of an audit's episodes, it need not be."""

    def play(
        self,
        interventions: Mapping[str, Intervention] | None = None,
        watch: Callable[[Microstep], None] | None = None,
        *,
        narrow: bool = False,
        on_device: bool = False,
    ) -> dict[str, Tensor]:
        """Each metric of each episode, as `evaluate` gives them.

        Interventions and `watch` meet one batch at a time, so they should key by `moment.episodes.index`. If they do,
        `narrow` lets ended episodes leave the batch. That and `on_device` are as in `rollout`.
        """

        def both(step: Microstep) -> None:
            for watcher in (watch, self.progress):
                if watcher is not None:
                    watcher(step)

        options: dict[str, Any] = {
            "batch_size": self.batch_size,
            "halting": self.halting,
            "must_apply": self.must_apply,
            "narrow": narrow,
            "on_device": on_device or (watch is None and not interventions),
        }
        return evaluate(self.env, self.agent, self.episodes, interventions=interventions, watch=both, **options)

    def batches(self) -> Iterator[Self]:
        """The subject on each batch of its episodes, for an audit that keeps much of each or replays it."""
        size = self.batch_size or batch_size_of(self.env)
        return (replace(self, episodes=batch, batch_size=size) for batch in self.episodes.batches(size))

    def require_observer(self) -> None:
        """Refuse an agent that is handed the hidden state."""
        if isinstance(self.agent, PrivilegedAgent):
            raise InputError("this agent reads the hidden state, so no intervention on what it is shown can matter")


@dataclass(frozen=True)
class Findings:
    """Raw records, and figures declared on them. The verb computes the intervals, and writes:

    - `episodes.csv`: `condition, seed, split, episode`, then every column. A cell that does not apply is blank.
    - `summary.json`: `metrics`, where a null figure has `n` 0 and nulls; `figures`, their definitions (see
      `tensegra.intervals`); `directions`; `verdict`; `audits`, `{AUDIT: {"verdict", "notes", "maps",
      "replayable"}}` for each that ran; and `skipped`, `{AUDIT: why}`.
    - `details.json`, if there are any: `{"format": 1, "audits": {AUDIT: {EPISODE: {…}}}}`.

    Under `audit=all`, the name of each condition and figure begins with `AUDIT/`, but not in `maps`.
    """

    records: Mapping[str, Mapping[str, Tensor]]
    """By condition and column, one number for each of the subject's episodes, in order. NaN does not apply.
    Conditions need not have the same columns."""
    figures: Mapping[str, Figure]
    verdict: str
    """What was found, in one plain sentence. `tensegra.analysis.measure` gives the figures to word it from."""
    details: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """JSON by episode index, for any of the episodes: a fault's name and microstep, say."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON about the audit as a whole, such as a condition that it had to leave out. No place for a result."""
    maps: Sequence[HeatMap] = ()
    """Figures to draw as heat maps. The others are drawn as points with their intervals."""
    replayable: bool = True
    """Whether a condition does the same to an episode that is audited alone, as a mean over episodes does not. Only
    then does a report's viewer show episodes under its interventions."""

    def __post_init__(self) -> None:
        for one in self.maps:
            if unknown := set(one.cells.values()) - self.figures.keys():
                raise InputError(f"the heat map {one.title!r} shows {min(unknown)!r}, which is no declared figure")

    @property
    def metrics(self) -> dict[str, Interval | None]:
        """Each figure with its interval, or None where there was nothing to count."""
        return measure(self.records, self.figures)


@runtime_checkable
class Audit(Protocol):
    """The protocol of an audit, which plays the same episodes under several conditions and compares them."""

    def population(self, subject: Subject) -> Env:
        """The environment to audit in: the subject's, or one limited to episodes on which the audit can matter.

        Where the audit does not apply, raise an `InputError` with the reason alone, such as "CueEnv has no oracle".
        This is asked before any folder is touched, so it should be quick.
        """

    def run(self, subject: Subject) -> Findings:
        """Audit a subject whose `env` is the population."""


@runtime_checkable
class AuditsTasks(Protocol):
    """An audit that says whether it needs a loop. With `supervised = True`, its subject's `env` may be a `Task`."""

    @property
    def supervised(self) -> bool: ...


def population_of(audit: Audit, subject: Subject) -> Env:
    """The audit's population, or an `InputError` with the reason why the audit does not apply."""
    if isinstance(subject.env, Task) and not (isinstance(audit, AuditsTasks) and audit.supervised):
        raise InputError(f"it needs an environment, and {type(subject.env).__name__} is a supervised task")
    return audit.population(subject)


def run_audit(audit: Audit, subject: Subject) -> Findings:
    """Run an audit on its population, once on each example. Episodes that repeat one are blank in its records."""
    env = population_of(audit, subject)
    played = distinct_episodes(env, subject.episodes, subject.agent, halting=subject.halting)
    found = audit.run(replace(subject, env=env, episodes=played))
    if not isinstance(found, Findings):
        raise InputError(f"audit {type(audit).__name__}: expected run to give Findings, got {type(found).__name__}")
    records = {name: with_repeats_blank(columns, played, subject.episodes) for name, columns in found.records.items()}
    return replace(found, records=records)
