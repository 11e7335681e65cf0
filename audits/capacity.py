"""Can the agent execute, though it has not learned to choose? The oracle takes over one part of each proposal."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure, Interval, measure
from tensegra.rollout import Action, Env, Labels, Moment, Oracle, Site, Spec
from tensegra.rollout.review import deviates
from tensegra.runs import Findings, Subject

from .effects import INTACT, EpisodeSums, baseline, changes, compare

TRACE = "exact_trace"
_AGREEMENTS = {
    "action": "microsteps at which every candidate's own proposal was the oracle's",
    "operation": "the oracle's commits for which the agent chose its operation",
    "operands": "the oracle's commits for which the agent chose its operands",
    "readiness": "the commits that either would make, on which both agree",
    "stop": "the microsteps at which either would stop, on which both agree",
}


@dataclass(frozen=True)
class CapacityAudit:
    """Teacher forcing: supplies the oracle's bindings, its readiness, or both.

    With both, the episode follows the oracle's trace, and the agent's own choices are scored along it.

    `agreement/action` is the share of microsteps in which every candidate does as the oracle's, or something of no more
    regret. `operation` and `operands` are out of the oracle's commits, and `readiness` and `stop` out of those that
    either would make. Where the oracle is a teacher that is not optimal, a better agent disagrees with it.
    """

    def population(self, subject: Subject) -> Env:
        if not isinstance(subject.env, Oracle):
            raise InputError(f"{type(subject.env).__name__} has no oracle")
        return subject.env

    def run(self, subject: Subject) -> Findings:
        env, spec, sums = subject.env, subject.env.spec, EpisodeSums(subject.episodes)
        assert isinstance(env, Oracle)

        def bindings(action: Action, moment: Moment) -> Action:
            return _bound(spec, action, env.labels(moment.state))

        def readiness(action: Action, moment: Moment) -> Action:
            return _readied(action, env.labels(moment.state))

        def trace(action: Action, moment: Moment) -> Action:
            labels = env.labels(moment.state)
            _score(sums, moment, action, labels, spec)
            return _readied(_bound(spec, action, labels), labels)

        records = {INTACT: subject.play()}
        if spec.gated or spec.stoppable:  # With no choice of when to commit or stop, the bindings are the whole trace.
            records["oracle_bindings"] = subject.play({Site.PROPOSAL: bindings})
            records["oracle_readiness"] = subject.play({Site.PROPOSAL: readiness})
        records[TRACE] = subject.play({Site.PROPOSAL: trace}) | sums.columns
        figures = {name: _credited(figure) for name, figure in compare(records).items()} | {
            f"agreement/{head}": Figure(
                Column(TRACE, f"{head}_agreed", per=f"{head}_asked"),
                meaning=f"On the exact trace, the share of {what}",
                better="higher",
            )
            for head, what in _AGREEMENTS.items()
            if f"{head}_asked" in sums.columns
        }
        return Findings(records, figures, _verdict(records, measure(records, figures)))


def _credited(figure: Figure) -> Figure:
    if figure.of.condition != TRACE or figure.of.name == "recall":
        return figure
    return replace(figure, meaning=f"{figure.meaning}. The oracle's doing, and no result of the agent")


def _verdict(records: Mapping[str, Mapping[str, Tensor]], metrics: Mapping[str, Interval | None]) -> str:
    """Success on the exact trace is the oracle's, so it is never told as the agent's gain."""
    agreement, partly = metrics["agreement/action"], {name: one for name, one in records.items() if name != TRACE}
    assert agreement is not None
    own = f"Led along the oracle's trace, the agent would do the same at {agreement.mean:.1%} of microsteps"
    own += f" (n = {agreement.n:,})"
    if len(partly) == 1:
        return f"{own}."
    if gains := changes(partly, +1):
        return f"{own}, and it gains {gains}."
    return f"{own}, and neither bindings nor readiness alone clearly helps it ({baseline(records)})."


def _bound(spec: Spec, action: Action, labels: Labels) -> Action:
    """Where the oracle has no binding yet, the agent's own stands."""
    arities = torch.tensor(spec.operand_counts)
    known = (labels.operation >= 0) & ((labels.operands >= 0).sum(-1) == arities[labels.operation.clamp(min=0)])
    operation, operands = labels.operation.where(known, action.operation), labels.operands
    return replace(action, operation=operation, operands=operands.where(known[..., None], action.operands))


def _readied(action: Action, labels: Labels) -> Action:
    """When to stop is a matter of readiness too."""
    return replace(action, commit=labels.ready, stop=action.stop if labels.stop is None else labels.stop)


def _score(sums: EpisodeSums, moment: Moment, action: Action, labels: Labels, spec: Spec) -> None:
    present = torch.ones_like(labels.ready) if moment.present is None else moment.present
    due, right = labels.ready & present, ~deviates(labels, replace(action, stop=None))
    heads: dict[str, tuple[Tensor, Tensor]] = {
        "action": ((right | ~present).all(1, keepdim=True), torch.ones_like(due[:, :1]))
    }
    if spec.gated or spec.arity:
        heads["operation"] = action.operation == labels.operation, due
    if spec.arity:
        heads["operands"] = (action.operands == labels.operands).all(-1), due
    if spec.gated:
        heads["readiness"] = action.commit == labels.ready, due | (action.commit & present)
    if labels.stop is not None and action.stop is not None:
        heads["stop"] = (action.stop == labels.stop)[:, None], (action.stop | labels.stop)[:, None]
    for head, (agreed, asked) in heads.items():
        sums.add(moment, **{f"{head}_agreed": (agreed & asked).sum(1), f"{head}_asked": asked.sum(1)})
