"""The audit: estimate every patch, sum the estimates for the heat map, and check some of them exactly."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar, cast

import torch
from jaxtyping import Bool, Float, Int64
from scipy.stats import spearmanr
from torch import Tensor, nn

from tensegra import InputError
from tensegra.analysis import Column, Figure, HeatMap, Interval, measure
from tensegra.options import check_ranges
from tensegra.rollout import Env, Episodes, Site, Task, inner_sites
from tensegra.runs import Findings, Subject

from ..effects import INTACT, MIN_PAIRS, SOURCE, blanked, compare, endpoints, joined, too_few
from ..rows import channels, is_pairwise, outer_sites, padded, taps_of
from ..sources import TWIN, PairedRuns, paired_runs, source_names
from ..twins import require_policy
from .pairs import pairs_of
from .patches import Patches

_AT_ONCE, _PILOT_EPISODES, _CHECKED_EPISODES, _FEWEST_RANKED = 128, 16, 128, 4
# The details list so many patches of an episode, if they move the margin by this share of the gap.
_MOST_LISTED, _LEAST_LISTED = 32, 0.01
# What is compared, and what holds no floats.
_BARRED = (Site.POLICY, Site.PROPOSAL, Site.VERDICT)
_GAP, _CHECK, _ELSE = "gap", "check", "further"

Records = dict[str, dict[str, Tensor]]
Details = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class AttributionAudit:
    """Attribution patching of each row of each site at each microstep, with the top patches confirmed exactly.

    Effects are shares of the *gap*: how much more the model favours the source's action in the source than in the
    episode. `estimated/top1`, `exact/top1` and `effect/top1` are the top patch's estimate, its exact effect, and its
    effect on a free run. `rank_correlation` is Spearman's, less the patches that are 0 both ways. `details.json` lists
    each episode's largest patches. With fewer than 5 pairs that have a gap, the effects are null.
    """

    supervised: ClassVar[bool] = True

    source: str | None = None
    """`twin`, or a corruption. By default the twin; with none, the narrowest corruption that makes usable pairs."""
    sites: tuple[str, ...] | None = None
    """By default the returns, the agent's own sites before its policy, each head's output, and its other taps."""
    steps: int = 4
    """Of integrated gradients. 0 gives the plain gradient."""
    top: int = 3
    """So many of each episode's patches, those of the largest estimates, are made exactly and played to the end."""
    sample: int = 32
    """So many, drawn at random, are made exactly in each of the first 128 episodes, to see how well estimates rank."""
    window: int = 6
    """The microsteps that have a column of their own."""

    def __post_init__(self) -> None:
        check_ranges(self, steps=(0, 256), top=(1, 1_000), sample=(0, 100_000), window=(1, 1_000))
        if self.sites is not None and (isinstance(self.sites, str) or not self.sites):
            raise InputError(f"sites must be a list of at least one site, got {self.sites!r}")
        if barred := [site for site in self.sites or () if site in _BARRED]:
            raise InputError(f"{barred[0]} cannot be attributed to; choose sites that hold floats, before the policy")

    def population(self, subject: Subject) -> Env:
        subject.require_observer()
        base = paired_runs(subject, self.source).base
        self.sites_for(base)
        if not isinstance(base.env, Task):
            require_policy(base)
        return base.env

    def run(self, subject: Subject) -> Findings:
        paired, taps = self._paired_runs(subject), taps_of(subject.agent)
        sites = self.sites_for(paired.base)
        parts = {site: [one.name for one in channels(site, taps.get(site))] or [site] for site in sites}
        checked, batches, details, reached = subject.episodes.index[:_CHECKED_EPISODES], [], Details(), set[str]()
        for batch in paired.batches(_AT_ONCE):
            patches = Patches(pairs_of(batch), sites, self.steps)
            records, confirmed = self._confirmed(patches)
            records[_CHECK] = self._checked(patches, torch.isin(batch.base.episodes.index, checked))
            batches.append(records | self._summed(patches, [part for own in parts.values() for part in own]))
            details |= _details(patches, confirmed)
            reached |= patches.reached

        records = joined(batches)
        usable = ~records["top1"][_GAP].isnan()
        # A site that no gradient reaches has no estimate, which is not an estimate of zero.
        unreached = [site for site in sites if site not in reached] if usable.any() else []
        silent = {_share(part) for site in unreached for part in parts[site]}
        for name in records.keys() - {INTACT, SOURCE}:
            records[name] = blanked(records[name], usable & (name not in silent))
        records[_CHECK]["usable"] = usable.double()
        notes = {"source": paired.name, "usable_pairs": int(usable.sum())} | (
            {"no_gradient": unreached} if unreached else {}
        )

        timed = not isinstance(subject.env, Task)
        cells = {
            (part, _label(lag, self.window)): f"{_share(part)}/{lag}"
            for own in parts.values()
            for part in own
            for lag in (self._lags[::-1] if timed else self._lags)
        }
        figures = self._figures(records, cells, timed=timed)
        axis = "microsteps before the decision" if timed else "call"
        heat_map = HeatMap(f"Estimated share of the gap to {paired.name}, summed over rows", "site", axis, cells)
        verdict = _verdict(paired, records, measure(records, figures), cells, unreached, timed=timed)
        details = details if usable.sum() >= MIN_PAIRS else {}
        return Findings(records, figures, verdict, details, notes, [heat_map], replayable=False)

    def _paired_runs(self, subject: Subject) -> PairedRuns:
        """Many procedures ignore the values that they compute, so a corruption is first tried on a few episodes."""
        names = source_names(subject)
        if self.source is not None or names[0] == TWIN or len(names) == 1:
            return paired_runs(subject, self.source)
        pilot = replace(subject, episodes=next(subject.episodes.batches(_PILOT_EPISODES)), progress=None)

        def decides(name: str) -> bool:
            batches = paired_runs(pilot, name).batches()
            return sum(int((pairs_of(batch).decision >= 0).sum()) for batch in batches) >= MIN_PAIRS

        return paired_runs(subject, next(filter(decides, names), names[0]))

    @property
    def _lags(self) -> list[str]:
        return [*map(str, range(self.window)), _ELSE]

    def sites_for(self, subject: Subject) -> tuple[str, ...]:
        """Those that were given, checked; or the default ones."""
        agent, inner = subject.agent, inner_sites(subject.agent)
        offered = outer_sites(subject, self.sites or ())
        if self.sites is not None:
            return tuple(dict.fromkeys(self.sites))
        taps = [site for site, tap in taps_of(agent).items() if not is_pairwise(site, tap)]
        if not offered:
            if not (sites := taps or [site for site in inner if "." not in site]):
                raise InputError("this predictor has no submodules, and so no sites")
            return tuple(sites)
        # A frozen model that an agent holds would run afresh at every microstep, on a text that nothing corrupts.
        own = dict(agent.named_modules()) if isinstance(agent, nn.Module) else {}
        between = [site for site in offered if site not in (*_BARRED, Site.OBSERVATION)]
        return tuple(dict.fromkeys((*between, *filter(own.__contains__, taps)))) or (str(Site.OBSERVATION),)

    def _summed(self, patches: Patches, parts: list[str]) -> Records:
        """Each part's estimates at each lag, summed over rows. Blank at a lag that an episode does not have."""
        shape, episodes = (len(patches.gap), len(parts), self.window + 1), torch.arange(len(patches.gap))[:, None]
        totals, seen = torch.zeros(shape, dtype=torch.double), torch.zeros(shape, dtype=torch.bool)
        by_pass = zip(patches.passes, patches.by_pass(patches.estimates), patches.by_pass(patches.real), strict=True)
        for one, estimates, real in by_pass:
            lags = patches.pairs.lag(one.microstep, one.call).clamp(0, self.window)[:, None]
            cells = episodes, torch.tensor([parts.index(part) for part in one.parts]), lags
            totals[cells] += estimates.sum(1)
            seen[cells] |= real.any(1)
        totals = totals.where(seen, torch.nan)
        return {
            _share(part): {_GAP: patches.gap, **dict(zip(self._lags, by_lag.unbind(1), strict=True))}
            for part, by_lag in zip(parts, totals.unbind(1), strict=True)
        }

    def _confirmed(self, patches: Patches) -> tuple[Records, dict[str, tuple[Tensor, dict[str, Tensor]]]]:
        """Make each episode's top patches one at a time: up to the decision, and then in a free run to the end."""
        base, records, confirmed = patches.pairs.paired.base, dict(patches.pairs.outcomes), {}
        order = patches.estimates.masked_fill(~patches.differs, -math.inf).argsort(dim=1, descending=True, stable=True)
        for rank, chosen in enumerate(_columns(order, patches.differs.sum(1), self.top), 1):
            outcome = base.play(patches.applying(chosen))
            shifts = {"estimated_shift": patches.estimate(chosen), "exact_shift": patches.exact(chosen)}
            records[f"top{rank}"] = {name: x.where(chosen >= 0, torch.nan) for name, x in outcome.items()}
            records[f"top{rank}"] |= {_GAP: patches.gap, **shifts}
            confirmed[f"top{rank}"] = chosen, records[f"top{rank}"]
        return records, confirmed

    def _checked(self, patches: Patches, checked: Bool[Tensor, " batch"]) -> dict[str, Tensor]:
        """Spearman's correlation within each episode, over a sample, without the patches that are 0 both ways."""
        correlations = torch.full_like(patches.gap, torch.nan)
        if drawn := sampled(patches.differs & checked[:, None], patches.pairs.paired.base.episodes, self.sample):
            estimates, exact = (torch.stack(list(map(way, drawn)), 1) for way in (patches.estimate, patches.exact))
            for row, (ours, theirs) in enumerate(zip(estimates, exact, strict=True)):
                kept = ours.isfinite() & theirs.isfinite() & ((ours != 0) | (theirs != 0))
                if kept.sum() >= _FEWEST_RANKED and len(ours[kept].unique()) > 1 and len(theirs[kept].unique()) > 1:
                    correlations[row] = spearmanr(ours[kept], theirs[kept]).statistic
        return {"rank_correlation": correlations}

    def _figures(self, records: Records, cells: Mapping[tuple[str, str], str], *, timed: bool) -> dict[str, Figure]:
        tops = [f"top{rank}" for rank in range(1, self.top + 1)]
        figures = {
            "usable": Figure(Column(_CHECK, "usable"), meaning="The share of episodes that make a usable pair"),
            "rank_correlation": Figure(
                Column(_CHECK, "rank_correlation"),
                meaning="Spearman's correlation of estimated and exact effects, over a sample of an episode's patches",
            ),
        }
        for way in ("estimated", "exact"):
            for rank, name in enumerate(tops, 1):
                meaning = f"The {way} share of the gap that each episode's patch of rank {rank} closes"
                figures[f"{way}/{name}"] = Figure(Column(name, f"{way}_shift", _GAP), meaning=meaning)
        figures |= compare({name: records[name] for name in (INTACT, SOURCE, *tops)})
        for (part, label), name in cells.items():
            meaning = f"The estimated share of the gap that {part} closes {_when(label, timed=timed)}, summed over rows"
            condition, _, lag = name.rpartition("/")
            figures[name] = Figure(Column(condition, lag, _GAP), meaning=meaning)
        return figures


def sampled(among: Bool[Tensor, "batch patch"], episodes: Episodes, count: int) -> list[Int64[Tensor, " batch"]]:
    """Up to so many of each episode's patches, drawn without replacement and whatever the batch. -1 is none."""
    order = torch.full((len(among), min(count, int(among.sum(1).max()))), -1)
    for row, seed in enumerate(episodes.seeds("audit/patches")):
        own = among[row].nonzero()[:, 0]
        drawn = own[Random(seed).sample(range(len(own)), min(count, len(own)))]
        order[row, : len(drawn)] = drawn
    return list(order.unbind(1))


def _columns(order: Int64[Tensor, "batch patch"], counts: Int64[Tensor, " batch"], wanted: int) -> list[Tensor]:
    """The first so many of each episode's patches, with -1 once it has no more."""
    return list(padded(order, wanted).where(torch.arange(wanted) < counts[:, None], -1).unbind(1))


def _share(part: str) -> str:
    return f"share/{part}"


def _label(lag: str, window: int) -> str:
    return f"{window}+" if lag == _ELSE else lag


def _when(label: str, *, timed: bool) -> str:
    if not timed:
        return f"at call {label}"
    return "at the decision" if label == "0" else f"{label} microstep{'s' * (label != '1')} before the decision"


def _details(patches: Patches, confirmed: Mapping[str, tuple[Tensor, Mapping[str, Tensor]]]) -> Details:
    """Each usable pair's largest patches, as shares of its gap. The confirmed ones come first."""
    details, chief = {}, endpoints(patches.pairs.outcomes[INTACT])[0]
    shares = patches.estimates / patches.gap[:, None]
    largest = shares.abs().argsort(dim=1, descending=True, stable=True)[:, :_MOST_LISTED]
    for row in (~patches.gap.isnan()).nonzero()[:, 0].tolist():
        listed = {
            int(chosen[row]): {
                "exact": _rounded(own["exact_shift"][row] / patches.gap[row]),
                chief: _rounded(own[chief][row]),
            }
            for chosen, own in confirmed.values()
            if chosen[row] >= 0
        }
        for patch in largest[row][shares[row, largest[row]].abs() >= _LEAST_LISTED].tolist():
            listed.setdefault(patch, {})
        found = []
        for patch, more in listed.items():
            one, place, part = patches.place(patch)
            where = {"site": part, "microstep": one.microstep, "call": one.call, "row": place}
            estimate = _rounded(shares[row, patch]) if one.site in patches.reached else None
            found.append(where | {"estimate": estimate} | more)
        episode = int(patches.pairs.paired.base.episodes.index[row])
        details[episode] = {
            "decision": int(patches.pairs.decision[row]),
            _GAP: _rounded(patches.gap[row]),
            "patches": found,
        }
    return details


def _rounded(number: Float[Tensor, ""]) -> float | None:
    return float(f"{float(number):.4g}") if number.isfinite() else None


def _verdict(
    paired: PairedRuns,
    records: Records,
    metrics: Mapping[str, Interval | None],
    cells: Mapping[tuple[str, str], str],
    unreached: list[str],
    *,
    timed: bool,
) -> str:
    usable = records[_CHECK]["usable"]
    if usable.sum() < MIN_PAIRS:
        reason = f"the source {paired.name} does not change what the model does, or bars it"
        return too_few(int(usable.sum()), len(usable), reason)
    blind = f" No gradient leads from {', '.join(unreached)}, which an exact audit must test." if unreached else ""
    # A cell's weight is that of all the pairs, so that one which few of them have cannot lead.
    weights = {cell: share.mean * share.n for cell, name in cells.items() if (share := metrics[name]) is not None}
    top, guess = metrics["exact/top1"], metrics["estimated/top1"]
    if not weights or top is None or guess is None or max(weights.values()) <= 0:
        return f"No patch of these sites is estimated to move the model towards the source {paired.name}.{blind}"
    leading = [cell for cell in sorted(weights, key=weights.__getitem__, reverse=True)[:3] if weights[cell] > 0]
    places = ", ".join(
        f"{part} {_when(label, timed=timed)} ({cast(Interval, metrics[cells[part, label]]).mean:.0%})"
        for part, label in leading
    )
    chief, effect = endpoints(records[INTACT])[0], metrics["effect/top1"]
    outcome = "" if effect is None else f" and changes {chief} by {effect.mean:+.3g}"
    return (
        f"The gap to the source {paired.name} passes through {places}. Made exactly, each episode's top patch closes "
        f"{top.mean:.0%} of it, against {guess.mean:.0%} estimated,{outcome} (n = {top.n:,}).{blind}"
    )
