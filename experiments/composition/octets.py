"""Does the agent combine factors? It is judged where a combination calls for another action than its parts do."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure, measure
from tensegra.batches import take
from tensegra.rollout import Env, Episodes, Intervention, Microstep, Octet, OctetVariants, Unit
from tensegra.runs import Findings, Subject

INTACT = "intact"
FIRST_FIVE = "_first_five"
_SHARES = {
    "true_change": "P(the action changes | the optimum changes), from the full member to a pair or a single",
    "false_change": "P(the action changes | the optimum does not)",
    f"true_change{FIRST_FIVE}": "true_change without the last history",
    f"false_change{FIRST_FIVE}": "false_change without the last history",
    "flip": "Accuracy where the full member has a unique optimum that no single factor has",
    "invariance": "Accuracy on the full member's other units",
    "near_miss": "Accuracy on flips whose factors were weakened until the optimum reverted",
}
_ERRORS = ("false_change", f"false_change{FIRST_FIVE}")


@dataclass(frozen=True)
class OctetsAudit:
    """Measures whether an agent's choice changes with three factors where the optimum does, and only there.

    An episode is one octet. The agent is led through each history, and judged by the action that it takes next.
    One that remembers its own proposals is not told that they were overruled, except by the observations. A history
    that the settings make impossible is not judged. Probe has six histories, and draws its number of queries from
    the entries of `env.queries` above 1.

    A unit is one member after one history. In probe an action is optimal within 0.5 of V*, and an optimum is unique if
    no other action is optimal. `true_change` and `false_change` compare only units whose optima are both unique.
    A near-miss is a flip with all three parameters scaled by 0.9, 0.8, … 0.1, at the first scale whose optimum is
    unique and is a single factor's. That may lie below the range that training draws from.

    `episodes.csv` has a row an octet, with `NAME_events` and `NAME_cases` for each share. Shares are pooled over
    octets, and intervals treat the octet as the independent unit.
    """

    factors: str = "S+C+E"

    def population(self, subject: Subject) -> Env:
        if not isinstance(subject.env, OctetVariants):
            raise InputError(f"{type(subject.env).__name__} has no on/off factors")
        subject.env.octets(Episodes.range(1), self.factors)  # It refuses what it cannot make.
        return subject.env

    def run(self, subject: Subject) -> Findings:
        assert isinstance(subject.env, OctetVariants)
        octets = subject.env.octets(subject.episodes, self.factors)
        records = {INTACT: count_events(octets, lambda _, unit: decide(subject, unit))}
        figures = octet_figures(INTACT)
        if (j_sub := measure(records, figures)["j_sub"]) is None:
            return Findings(records, figures, "J_sub is undefined: the optimum never changes here, or always does.")
        found = f"J_sub on {self.factors} is {j_sub.mean:.2f} ({j_sub.low:.2f} to {j_sub.high:.2f}; n = {j_sub.n:,})"
        return Findings(records, figures, f"{found}, where the oracle has 1 and an agent blind to the factors 0.")


def decide(
    subject: Subject, unit: Unit, interventions: Mapping[str, Intervention] | None = None
) -> Int64[Tensor, " octet"]:
    """The operation that the agent chooses at the end of the history; -1 where it chooses none, or there is no unit."""
    chosen: list[Tensor] = []

    def note(step: Microstep) -> None:
        if step.moment.microstep == 0:
            chosen.append(torch.full_like(step.moment.episodes.index, -1))
        # An agent that stops during the history commits nothing here.
        judged = step.transition.terminated & step.action.commit[:, 0]
        chosen[-1] = step.action.operation[:, 0].where(judged, chosen[-1])

    actions, rows = torch.full((len(unit.optimal),), -1), unit.optimal.any(1).nonzero()[:, 0]
    if len(rows):
        replace(subject, env=unit.env, episodes=take(subject.episodes, rows)).play(interventions, note)
        actions[rows] = torch.cat(chosen)
    return actions


def count_events(octets: Mapping[str, Octet], act: Callable[[Octet, Unit], Tensor]) -> dict[str, Tensor]:
    """Each octet's events and cases behind every share, given the agent's action in a unit."""
    columns: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.long))

    def count(name: str, events: Bool[Tensor, " octet"], cases: Bool[Tensor, " octet"]) -> None:
        columns[f"{name}_events"] = columns[f"{name}_events"] + (events & cases)
        columns[f"{name}_cases"] = columns[f"{name}_cases"] + cases

    for place, octet in enumerate(octets.values(), 1):
        (full,) = octet.having(3)
        action = act(octet, full)
        count("flip", _is_optimal(full, action), octet.flips)
        count("invariance", _is_optimal(full, action), full.optimal.any(1) & ~octet.flips)
        if (near := octet.near_miss) is None:
            count("near_miss", octet.flips, torch.zeros_like(octet.flips))
        else:
            count("near_miss", _is_optimal(near, act(octet, near)), near.optimal.any(1))
        for part in octet.having(1, 2):
            unique = (full.optimal.sum(1) == 1) & (part.optimal.sum(1) == 1)
            stays, changed = (full.optimal & part.optimal).any(1), act(octet, part) != action
            for suffix, included in (("", True), (FIRST_FIVE, place < len(octets))):
                count(f"true_change{suffix}", changed, unique & ~stays & included)
                count(f"false_change{suffix}", changed, unique & stays & included)
    return {name: column.double() for name, column in columns.items()}


def octet_figures(condition: str) -> dict[str, Figure]:
    """The figures on one condition's `count_events`. Every share is pooled over the octets."""
    shares = {name: Column(condition, f"{name}_events", per=f"{name}_cases") for name in _SHARES}
    differences = {
        f"j_sub{suffix}": Figure(shares[f"true_change{suffix}"], shares[f"false_change{suffix}"], meaning, "higher")
        for suffix, meaning in (("", "true_change less false_change"), (FIRST_FIVE, "j_sub without the last history"))
    }
    return differences | {
        name: Figure(shares[name], meaning=meaning, better="lower" if name in _ERRORS else "higher")
        for name, meaning in _SHARES.items()
    }


def _is_optimal(unit: Unit, action: Int64[Tensor, " octet"]) -> Bool[Tensor, " octet"]:
    return (unit.optimal & (torch.arange(unit.optimal.shape[1]) == action[:, None])).any(1)
