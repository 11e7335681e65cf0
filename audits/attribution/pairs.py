"""A batch of episodes beside their sources, and the number that attribution explains: the margin.

The margin is how far the model leans to what it does in the source, against what it does in the episode itself. It is
low in the episode, high in the source, and differentiable.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, cast

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import CPU, move, take
from tensegra.rollout import (
    Action,
    Episodes,
    Intervention,
    Microstep,
    Moment,
    Observation,
    Predictor,
    Site,
    Task,
    Transition,
    device_of,
    intervene,
    rollout,
)
from tensegra.runs import Subject
from tensegra.workspace import Policy

from ..effects import INTACT, SOURCE
from ..rows import spread
from ..sources import OtherInputs, PairedRuns
from ..twins import Decisions, Step, Trace


class Pairs(Protocol):
    """One batch."""

    paired: PairedRuns
    outcomes: dict[str, dict[str, Tensor]]
    """The metrics of the two free runs."""
    decision: Int64[Tensor, " batch"]
    """The microstep at which the margin is taken, or -1."""

    def margin(self, interventions: Mapping[str, Intervention], *, in_source: bool = False) -> Float[Tensor, " batch"]:
        """Under the caller's grad mode. NaN where there is no decision."""

    def lag(self, microstep: int, call: int) -> Int64[Tensor, " batch"]:
        """Where a pass of a site lies on the time axis of the heat map."""


def pairs_of(paired: PairedRuns) -> Pairs:
    return TaskPairs(paired) if isinstance(paired.base.env, Task) else LoopPairs(paired)


class LoopPairs:
    """The decision is the first microstep at which the agent itself acts differently, so no oracle is needed.

    The margin is the log-probability there of its action in the source, less that of its action in the episode. Up to
    the decision it is shown what it saw in its unpatched run, so a patch acts through the network alone.
    """

    def __init__(self, paired: PairedRuns) -> None:
        self.paired = paired
        self._runs = ours, theirs = _Replay(paired.base), _Replay(paired.source)
        self.outcomes = {INTACT: ours.outcome, SOURCE: theirs.outcome}
        decisions = Decisions(ours.trace, theirs.trace, paired.start)

        # Two runs that commit alike may still stop at different times, or read out different things at the end.
        ends = [run.outcome["microsteps"].long() - 1 for run in self._runs]
        last, together, rows = torch.minimum(*ends), torch.eq(*ends), decisions.candidates.shape[1]
        alike = (decisions.microstep < 0) & ~decisions.barred & (last >= paired.start)
        stops, self._reads_out = torch.zeros_like(alike), torch.zeros_like(alike)
        for microstep in last[alike].unique().tolist():
            one, other = (run.trace[microstep].padded(rows) for run in self._runs)
            stops |= alike & (last == microstep) & ~together & (one.action.stop != other.action.stop)
            self._reads_out |= alike & (last == microstep) & together & _read_apart(one, other)
        self.decision = last.where(stops | self._reads_out, decisions.microstep)

    def margin(self, interventions: Mapping[str, Intervention], *, in_source: bool = False) -> Float[Tensor, " batch"]:
        subject, margin = self.paired.base, torch.full(self.decision.shape, torch.nan, dtype=torch.double)

        def watch(step: Microstep) -> None:
            nonlocal margin
            if subject.progress is not None:
                subject.progress(step)
            if (now := self.decision == step.moment.microstep).any():
                policy, rows = step.decision.policy, step.action.commit.shape[1]
                actions = (run.trace[step.moment.microstep].padded(rows).action for run in self._runs)
                ours, theirs = (_log_likelihood(policy, action, self._reads_out) for action in actions)
                margin = (theirs - ours).cpu().double().where(now, margin)

        def end(action: Action, moment: Moment) -> Action:
            return replace(action, stop=self.decision <= moment.microstep)

        sites = {**interventions, Site.PROPOSAL: end}
        rollout(
            self._runs[in_source], subject.agent, subject.episodes, interventions=sites, watch=watch, must_apply=False
        )
        return margin

    def lag(self, microstep: int, call: int) -> Int64[Tensor, " batch"]:
        return self.decision - microstep


class _Replay:
    """One free run of a batch, and then an environment that shows it again whatever the agent does."""

    def __init__(self, subject: Subject) -> None:
        self.spec, self.trace, self._shown = subject.env.spec, Trace(), list[Observation]()

        def keep(step: Microstep) -> None:
            self.trace(step)
            self._shown.append(move(step.observation, CPU))

        self.outcome = subject.play(watch=keep)

    def reset(self, episodes: Episodes) -> int:
        return 0

    def observe(self, microstep: int) -> Observation:
        return self._shown[microstep]

    def step(self, microstep: int, action: Action) -> Transition:
        never = action.commit.new_zeros(len(action.commit))
        return Transition(microstep + 1, never.float(), never, never)

    def metrics(self, microstep: int) -> dict[str, Tensor]:
        return {}


def _read_apart(ours: Step, theirs: Step) -> Bool[Tensor, " batch"]:
    apart = torch.zeros(len(ours.playing), dtype=torch.bool)
    for name in ("report", "readout", "pooled"):
        if (one := vars(ours.action)[name]) is not None:
            differs = one != vars(theirs.action)[name]
            apart |= (differs if name == "pooled" else differs & spread(ours.playing, differs)).flatten(1).any(1)
    return apart


def _log_likelihood(policy: Policy, action: Action, reads_out: Bool[Tensor, " batch"]) -> Float[Tensor, " batch"]:
    """Up to a term that is the same for every action. What is read out counts only in the episodes marked."""
    action, reads_out = move((action, reads_out), policy.present.device)
    read = torch.zeros_like(policy.present, dtype=torch.float)
    if policy.report is not None and action.report is not None:
        read = read + policy.report.gather(2, action.report[..., None])[..., 0]
    if policy.readout is not None and action.readout is not None:
        read = read - (policy.readout - action.readout).square().sum(2) / 2
    read = read.where(policy.present, 0).sum(1)
    if policy.pooled is not None and action.pooled is not None:
        read = read - (policy.pooled - action.pooled).square().sum(1) / 2
    return policy.log_prob(action) + read.where(reads_out, 0)


class TaskPairs:
    """The margin is the task's first loss on the episode's targets, less that on the source's.

    Under a cross-entropy that is a difference of logits, and under a squared error it is linear in the prediction.
    """

    def __init__(self, paired: PairedRuns) -> None:
        self.paired, base = paired, paired.base
        self.outcomes = {INTACT: base.play(), SOURCE: paired.source.play()}
        self.decision = torch.zeros(len(base.episodes), dtype=torch.long)
        swapped = cast(OtherInputs, paired.source.env)
        self._task, self._predictor = swapped.task, cast(Predictor, base.agent)
        examples = swapped.task.examples(base.episodes), swapped.others(base.episodes)
        self._examples = move(examples, device_of(base.agent))
        self._rows = torch.arange(len(base.episodes)).split(1)
        self._targets = [[take(side.targets, row) for side in self._examples] for row in self._rows]

    def margin(self, interventions: Mapping[str, Intervention], *, in_source: bool = False) -> Float[Tensor, " batch"]:
        examples = self._examples[in_source]
        with intervene(self._predictor, interventions, self.paired.base.episodes, state=examples, must_apply=False):
            prediction = self._predictor.predict(examples.inputs)
        # A task gives the losses of a batch as a whole, so each example is made a batch of its own.
        margins = [
            self._margin(take(prediction, row), *both) for row, both in zip(self._rows, self._targets, strict=True)
        ]
        return torch.stack(margins).cpu().double()

    def _margin(self, prediction: Any, ours: Any, theirs: Any) -> Tensor:
        own, other = (next(iter(self._task.losses(prediction, targets).values())) for targets in (ours, theirs))
        return own - other

    def lag(self, microstep: int, call: int) -> Int64[Tensor, " batch"]:
        return self.decision + call
