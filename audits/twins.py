"""An episode beside its twin: the actions taken in each, the decision at which they part, and the way to lead there."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra import InputError
from tensegra.agents import OracleAgent
from tensegra.rollout import Action, Microstep, Moment, Site, Twins
from tensegra.runs import Subject
from tensegra.workspace import Policy

from .rows import padded


class Source:
    """The twins, as an environment."""

    def __init__(self, twins: Twins) -> None:
        env = twins.env
        self.spec, self.reset = env.spec, twins.source
        self.observe, self.step, self.metrics = env.observe, env.step, env.metrics


def oracle_of(twins: Twins) -> Any:
    """What says which actions are right. An `InputError` says that there is none."""
    return OracleAgent(twins.env) if twins.oracle is None else twins.oracle


def require_policy(subject: Subject) -> None:
    """Play one microstep, and refuse an agent whose decisions give no gradient to follow."""

    def check(step: Microstep) -> None:
        if not isinstance(step.decision.policy, Policy):
            raise InputError("this agent's decisions carry no Policy, so there is no log-probability to differentiate")

    first = replace(subject, episodes=next(subject.episodes.batches(1)), progress=None)
    first.play({Site.PROPOSAL: lambda action, moment: replace(action, stop=moment.live)}, check)


def differing(one: Action, other: Action) -> Bool[Tensor, "batch candidate"]:
    """The candidates that the environment would see do different things."""
    proposals = (one.operation != other.operation) | (one.operands != other.operands).any(-1)
    return (one.commit != other.commit) | (one.commit & proposals)


@dataclass(frozen=True)
class Step:
    """What is kept of a microstep."""

    action: Action
    playing: Bool[Tensor, "batch candidate"]
    available: Bool[Tensor, "batch candidate operation"] | None

    def padded(self, rows: int) -> "Step":
        """With room for so many candidates. Where a graph grows, two runs of one batch may be padded differently."""
        by_row = {name: x for name, x in vars(self.action).items() if x is not None and name not in ("stop", "pooled")}
        action = replace(self.action, **{name: padded(x, rows) for name, x in by_row.items()})
        return Step(
            action, padded(self.playing, rows), None if self.available is None else padded(self.available, rows)
        )


class Trace(list[Step]):
    """A `watch` that keeps each microstep of one batch."""

    def __call__(self, step: Microstep) -> None:
        seen = step.observation
        available = None if seen.available is None else seen.available.cpu()
        self.append(Step(step.action, seen.present.cpu() & step.moment.live[:, None], available))


def oracle_trace(subject: Subject, twins: Twins) -> Trace:
    """What the oracle does in the subject's episodes, which must be one batch."""
    replace(subject, agent=oracle_of(twins), halting=None).play(watch=(trace := Trace()))
    return trace


class Decisions:
    """Where two traces first part. There is no decision if they never do, or if the twin's action is barred."""

    def __init__(self, base: Trace, source: Trace, start: int) -> None:
        if not base[0].playing.equal(source[0].playing):
            raise InputError("each twin must have the same candidates as its episode")
        rows = max(step.playing.shape[1] for step in (*base, *source))
        self.microstep = torch.full((len(base[0].playing),), -1)
        """Of each episode's decision, or -1."""
        self.candidates = torch.zeros(len(self.microstep), rows, dtype=torch.bool)
        """Those that act differently there."""
        barred = torch.zeros_like(self.candidates)
        for microstep in range(start, min(len(base), len(source))):
            ours, theirs = base[microstep].padded(rows), source[microstep].padded(rows)
            parting = differing(ours.action, theirs.action) & ours.playing & theirs.playing
            parting &= (self.microstep < 0)[:, None]
            self.microstep[parting.any(1)] = microstep
            self.candidates |= parting
            if ours.available is not None:
                allowed = ours.available.gather(2, theirs.action.operation[..., None])[..., 0]
                barred |= parting & theirs.action.commit & ~allowed
        self.barred = barred.any(1)
        self.microstep[self.barred] = -1

    def now(self, moment: Moment) -> Bool[Tensor, " batch"]:
        return self.microstep == moment.microstep

    def lead(self, trace: Trace, action: Action, moment: Moment) -> Action:
        """In place of the agent's `action`: the trace's, up to the decision, where the episode ends."""
        led, ends = trace[moment.microstep].padded(action.commit.shape[1]).action, self.microstep <= moment.microstep
        return replace(led, commit=led.commit & ~ends[:, None], stop=ends)
