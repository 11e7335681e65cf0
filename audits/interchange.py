"""Does a site carry the fact that a decision turns on? Patch it in from a twin, and compare with the twin's oracle.

An episode and its twin differ in one fact. The *decision* is the first microstep at which the oracle acts differently
in the two. The agent is led there along the oracle's trace, so that a weak agent gets there too, and then chooses.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure, Interval, measure
from tensegra.rollout import (
    Action,
    Env,
    InterchangeVariants,
    Intervention,
    Moment,
    Recording,
    Site,
    Twins,
    at,
)
from tensegra.runs import Findings, Subject

from .effects import INTACT, MIN_PAIRS, SOURCE, joined, moved, too_few
from .rows import outer_sites, padded
from .twins import Decisions, Source, Trace, differing, oracle_of, oracle_trace

SELF, HISTORY = "self", "_history"
# Patching either of these hands over the twin's action itself.
_OUTPUTS = (Site.POLICY, Site.PROPOSAL)


@dataclass(frozen=True)
class InterchangeAudit:
    """Activation patching (interchange interventions) of each site, from an episode's twin.

    A site is patched at the decision alone, and then at every microstep up to it.

    The condition `self` patches every site from the episode's own recording, and must have no effect. In `workflow` a
    twin has one reusable record marked as for other entities, in `probe` other queries, and in `pomdp` other luck.
    There the planner on the public model is the oracle, so for that agent `source` is 1 by construction.
    """

    sites: tuple[str, ...] | None = None
    """By default, the returns and the agent's own sites before its policy; with none of those, the observation."""

    def __post_init__(self) -> None:
        if self.sites is not None and (not self.sites or Site.PROPOSAL in self.sites):
            raise InputError("sites must name at least one site, and not the proposal, which is what is compared")

    def population(self, subject: Subject) -> Env:
        subject.require_observer()
        if not isinstance(subject.env, InterchangeVariants):
            raise InputError(f"{type(subject.env).__name__} offers no twin episodes to patch from")
        self._sites(subject)
        oracle_of(subject.env.twins())
        return subject.env

    def run(self, subject: Subject) -> Findings:
        assert isinstance(subject.env, InterchangeVariants)
        twins, sites = subject.env.twins(), self._sites(subject)
        # One batch at a time, so that the recordings stay small.
        batches = replace(subject, env=twins.env, must_apply=False).batches()
        records = joined([_interchange(batch, twins, sites) for batch in batches])
        agrees = "The share of decisions at which the agent acts as the oracle does in the twin"
        figures = {
            f"agreement/{name}": Figure(Column(name, "agreement"), meaning=f"{agrees}, under {name}", better="higher")
            for name in records
        }
        for name in [name for name in records if name != INTACT]:
            meaning = f"The change in agreement under {name}, paired by episode"
            figures[f"effect/{name}"] = Figure(Column(name, "agreement"), Column(INTACT, "agreement"), meaning)
        return Findings(records, figures, _verdict(measure(records, figures), len(subject.episodes)))

    def _sites(self, subject: Subject) -> tuple[str, ...]:
        offered = outer_sites(subject, self.sites or ())
        between = [site for site in offered if site not in (Site.VERDICT, Site.OBSERVATION, *_OUTPUTS)]
        return self.sites or tuple(between) or (str(Site.OBSERVATION),)


def _interchange(base: Subject, twins: Twins, sites: tuple[str, ...]) -> dict[str, dict[str, Tensor]]:
    source = replace(base, env=Source(twins))
    ours, theirs = oracle_trace(base, twins), oracle_trace(source, twins)
    decisions = Decisions(ours, theirs, twins.start)

    def agreement(played: Subject, trace: Trace, patches: Mapping[str, Intervention]) -> Float[Tensor, " batch"]:
        """Lead the agent to its decision and end there. 1 if it does as the twin's oracle wherever the two part."""
        agrees = torch.full(decisions.microstep.shape, torch.nan, dtype=torch.double)

        def lead(action: Action, moment: Moment) -> Action:
            if (now := decisions.now(moment)).any():
                rows = action.commit.shape[1]
                strays = differing(action, theirs[moment.microstep].padded(rows).action)
                agrees[now] = (~(strays & padded(decisions.candidates, rows)).any(1))[now].double()
            return decisions.lead(trace, action, moment)

        played.play({**patches, Site.PROPOSAL: lead})
        return agrees

    own, other = ({site: Recording() for site in sites} for _ in range(2))
    agreements = {INTACT: agreement(base, ours, own), SOURCE: agreement(source, theirs, other)}
    conditions = {SELF: {site: recording.patch() for site, recording in own.items()}}
    for site, recording in other.items():
        conditions[site] = {site: at(recording.patch(), where=decisions.now)}
        conditions[site + HISTORY] = {site: recording.patch()}
    agreements |= {name: agreement(base, ours, patches) for name, patches in conditions.items()}
    microstep = decisions.microstep.double().where(decisions.microstep >= 0, torch.nan)
    return {name: {"agreement": agrees, "decision": microstep} for name, agrees in agreements.items()}


def _verdict(metrics: Mapping[str, Interval | None], episodes: int) -> str:
    means = {name.removeprefix("agreement/"): figure.mean for name, figure in metrics.items() if figure is not None}
    if (unpatched := metrics[f"agreement/{INTACT}"]) is None:
        return "The oracle acts alike in every episode and its twin, so there is no decision to test."
    bounds = f"against {means[INTACT]:.0%} unpatched and {means[SOURCE]:.0%} in the twin itself (n = {unpatched.n:,})"
    raised = [name for name in moved(metrics, +1) if name != SOURCE]
    # A site's history is worth a word only where it does more than the site at the decision.
    named = [name for name in raised if not name.endswith(HISTORY) or means[name] > means[name.removesuffix(HISTORY)]]
    carriers = ", ".join(f"{name} ({means[name]:.0%})" for name in named)
    if not carriers and unpatched.n < MIN_PAIRS:
        return too_few(unpatched.n, episodes, "the oracle acts alike in the episode and its twin")
    if not carriers:
        return f"No patch clearly moves the agent to the oracle's counterfactual, {bounds}."
    return f"The agent follows the oracle's counterfactual when patched at {carriers}, {bounds}."
