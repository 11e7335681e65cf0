"""Which heads and relations does the outcome rest on? Ablate or patch each in turn, and let the closed loop run on."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Literal

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Figure, HeatMap, measure
from tensegra.batches import move, take
from tensegra.options import check_choice
from tensegra.rollout import Env, Episodes, Intervention, Moment, Tap
from tensegra.rollout.evaluation import batch_size_of
from tensegra.runs import Findings, Subject

from .effects import INTACT, MIN_PAIRS, SOURCE, baseline, blanked, compare, endpoints, joined, moved, too_few
from .rows import (
    Activations,
    Channel,
    Rows,
    channels,
    is_pairwise,
    is_pattern,
    padded,
    real_rows,
    rows_of,
    spread,
    taps_of,
)
from .sources import PairedRuns, paired_runs

TOGETHER = "together"
MAX_UNCHOSEN = 200
"""Each head costs one evaluation, so a model with more must have some chosen."""
_DONORS, _PATCHED_AT_ONCE, _MOST_NAMED = 32, 128, 3
_USABLE = "usable"
_WAYS = {
    "zero": "under zero ablation",
    "mean": "under mean ablation",
    "resample": "under resample ablation",
    "patch": "with a patch from {source}",
    "restore": "with a patch from the intact run into {source}",
}

Records = dict[str, dict[str, Tensor]]
Conditions = Mapping[str, Sequence[Channel]]
Replacement = Callable[[Rows, Moment], Rows]
"""What a site's rows become, in all of its heads."""


@dataclass(frozen=True)
class HeadsAudit:
    """Ablation or activation patching of each attention head and each relation, in every row and at every microstep.

    Figures are named as in `effect/attention.head.first` and `effect/attention.relation.first`. Under `mean`, a
    relation is removed, since a constant bias says nothing. Under `restore`, effects are measured from `source`. A
    corruption is `wrong_value`, `drop`, `blank` (no features) or a condition of the structure audit, and in a
    supervised task the source is `other`, the next example. With fewer than 5 pairs that differ at the chosen sites,
    effects are null.

    A part of your own declares its heads with `Tap(heads=...)`. If its rows are not the candidates, pass them inside
    `with with_rows(present):`, so that padding is left out.
    """

    supervised: ClassVar[bool] = True

    method: Literal["zero", "mean", "resample", "patch", "restore"] = "mean"
    """`patch` puts a head from the source into the intact run, and `restore` from the intact run into the source."""
    source: str | None = None
    """For those two: `twin`, or a corruption. By default, the first that the environment offers."""
    sites: tuple[str, ...] | None = None
    """The layers, or their sites, with wildcards. By default all of them, without their patterns."""
    heads: tuple[str | int, ...] | None = None
    relations: tuple[str | int, ...] | None = None
    """By name or number. If only one of these two is given, none of the other kind is taken."""
    together: bool = False
    """Add a condition with all that were chosen at once, which finds heads that stand in for one another."""

    def __post_init__(self) -> None:
        check_choice("method", self.method, _WAYS)
        if self.source is not None and self.method not in ("patch", "restore"):
            raise InputError(f"source is for method=patch or method=restore, and method={self.method} has none")
        for name in ("sites", "heads", "relations"):
            if isinstance(given := getattr(self, name), str | int):
                raise InputError(f"{name} must be a list, such as [{given!r}]")

    def population(self, subject: Subject) -> Env:
        chosen = self._chosen(taps_of(subject.agent))
        if self.method == "mean" and (patterns := [one.site for one in chosen if is_pattern(one.site)]):
            raise InputError(f"{patterns[0]} has no mean, since its keys differ by episode; choose another method")
        if self.method == "resample":
            _donor_pool(subject)
        return self._paired_runs(subject).base.env if self.method in ("patch", "restore") else subject.env

    def run(self, subject: Subject) -> Findings:
        taps = taps_of(subject.agent)
        chosen = self._chosen(taps)
        means = {one.site: _Mean(wanted=self.method == "mean" and one.kind == "head") for one in chosen}
        adding = {site: mean.add for site, mean in means.items()}
        intact = replace(subject, must_apply=False).play(adding, narrow=True, on_device=True)
        notes: dict[str, Any] = {"method": self.method}
        if unpassed := [site for site, mean in means.items() if not mean.count]:
            notes["never_passed"] = unpassed
        if not (chosen := [one for one in chosen if one.site not in unpassed]):
            records = {INTACT: intact}
            return Findings(records, compare(records), f"The agent never passed {', '.join(unpassed)}.", notes=notes)

        conditions = {one.name: [one] for one in chosen} | ({TOGETHER: chosen} if self.together else {})
        if self.method in ("patch", "restore"):
            paired = self._paired_runs(subject)
            records = joined([self._patched(batch, conditions) for batch in paired.batches(_PATCHED_AT_ONCE)])
            usable = records[INTACT].pop(_USABLE)
            records |= {name: blanked(records[name], usable) for name in conditions}
            notes |= {"source": paired.name, "usable_pairs": int(usable.sum())}
        else:
            ablations = self._ablations(subject, {one.site: taps[one.site] for one in chosen}, means)
            records = {INTACT: intact}
            # Donors are drawn on the host.
            play = partial(subject.play, narrow=True, on_device=self.method != "resample")
            records |= {name: play(_only(some, ablations)) for name, some in conditions.items()}
        figures = compare(records, SOURCE if self.method == "restore" else INTACT)
        verdict = self._verdict(records, figures, notes)
        maps = self._maps(chosen, endpoints(intact)[0])
        return Findings(records, figures, verdict, notes=notes, maps=maps, replayable=self.method == "zero")

    def _chosen(self, taps: Mapping[str, Tap]) -> list[Channel]:
        offered = [one for site, tap in taps.items() for one in channels(site, tap)]
        if not offered:
            raise InputError("this agent has no attention heads; a part of your own declares some with Tap(heads=...)")
        within = (
            [one for one in offered if not is_pattern(one.site)] if self.sites is None else _at(self.sites, offered)
        )
        if self.heads is None and self.relations is None:
            if self.sites is None and len(within) > MAX_UNCHOSEN:
                cure = f"choose some, as with sites=[{within[-1].layer}], or all with sites=[*]"
                raise InputError(f"its {len(within):,} heads and relations would each take an evaluation; {cure}")
            chosen = within
        else:
            chosen = _named("head", self.heads or (), within) + _named("relation", self.relations or (), within)
        if not chosen:
            raise InputError("no head and no relation was chosen")
        return sorted(chosen, key=lambda one: one.kind)

    def _paired_runs(self, subject: Subject) -> PairedRuns:
        # A twin has a right answer of its own, so there is nothing in it to restore.
        return paired_runs(subject, self.source, twins=self.method == "patch")

    def _ablations(
        self, subject: Subject, taps: Mapping[str, Tap], means: Mapping[str, "_Mean"]
    ) -> Mapping[str, Replacement]:
        if self.method != "resample":
            return {site: mean.replacing for site, mean in means.items()}
        pool, kept = _donor_pool(subject), {site: Activations() for site in taps}
        replace(subject, episodes=pool, batch_size=len(pool), must_apply=False).play(kept)
        return {site: _Donors(kept[site], pool, is_pairwise(site, tap)).replacing for site, tap in taps.items()}

    def _patched(self, batch: PairedRuns, conditions: Conditions) -> Records:
        """The records of one batch. A pair is usable if its two runs differ anywhere at the chosen sites."""
        runs = {INTACT: batch.base, SOURCE: batch.source}
        giver, taker = (SOURCE, INTACT) if self.method == "patch" else (INTACT, SOURCE)
        kept = {one.site: Activations() for some in conditions.values() for one in some}
        usable = torch.zeros(len(batch.base.episodes), dtype=torch.bool)

        def differs(site: str, value: Any, moment: Moment) -> Any:
            rows, _ = rows_of(value, moment)
            usable.logical_or_((kept[site].over(rows, moment) != rows).flatten(1).any(1).cpu())
            return value

        records = {
            giver: runs[giver].play(kept, on_device=True),
            taker: runs[taker].play({x: partial(differs, x) for x in kept}),
        }
        patches = {site: one.over for site, one in kept.items()}
        patched = {name: runs[taker].play(_only(some, patches), on_device=True) for name, some in conditions.items()}
        return {INTACT: records[INTACT] | {_USABLE: usable}, SOURCE: records[SOURCE], **patched}

    def _verdict(self, records: Records, figures: Mapping[str, Figure], notes: Mapping[str, Any]) -> str:
        chief, restores = endpoints(records[INTACT])[0], self.method == "restore"
        if notes.get("usable_pairs", MIN_PAIRS) < MIN_PAIRS:
            reason = f"the source {notes['source']} changes nothing at these sites"
            return too_few(notes["usable_pairs"], len(records[INTACT][chief]), reason)
        way, against = _WAYS[self.method].format(**notes), baseline(records)
        if "usable_pairs" in notes:
            against += f", of which {notes['usable_pairs']:,} are usable pairs"
        if restores:
            against = f"corrupted {chief} {float(records[SOURCE][chief].nanmean()):.3g}; {against}"
        effects = moved(measure(records, figures), +1 if restores else -1)
        effects.pop(SOURCE, None)
        change = "rises" if restores else "falls"
        if not effects:
            return f"There is no head or relation at which {chief} clearly {change} {way} ({against})."
        more = f" and {len(effects) - _MOST_NAMED:,} more" if len(effects) > _MOST_NAMED else ""
        named = ", ".join(f"{name} ({effect.mean:+.3g})" for name, effect in islice(effects.items(), _MOST_NAMED))
        return f"{way[0].upper()}{way[1:]}, {chief} {change} at {named}{more} ({against})."

    def _maps(self, chosen: Iterable[Channel], chief: str) -> list[HeatMap]:
        by_kind: dict[str, dict[tuple[str, str], str]] = {}
        for one in chosen:
            by_kind.setdefault(one.kind, {})[one.layer, one.label] = f"effect/{one.name}"
        title = f"The change in {chief} under {self.method}, by"
        return [HeatMap(f"{title} {kind}", "layer", kind, cells) for kind, cells in by_kind.items()]


def _at(sites: Iterable[str], offered: Sequence[Channel]) -> list[Channel]:
    """Those at these sites, or inside these modules. A pattern must be asked for as such."""
    found = set()
    for wanted in sites:
        inside = [one for one in offered if fnmatchcase(one.site, wanted) or fnmatchcase(one.site, f"{wanted}.*")]
        if not (inside := [one for one in inside if is_pattern(wanted) or not is_pattern(one.site)]):
            known = ", ".join(dict.fromkeys(one.site for one in offered))
            raise InputError(f"unknown site {wanted!r}; those with heads or relations are {known}")
        found |= set(inside)
    return [one for one in offered if one in found]


def _named(kind: str, names: Iterable[str | int], offered: Sequence[Channel]) -> list[Channel]:
    """Those of a kind with these names, in full or within their layer, or with these numbers."""
    found, offered = set(), [one for one in offered if one.kind == kind]
    for name in map(str, names):
        meant = [one for one in offered if name in (one.name, one.label)]
        if not (meant := meant or [one for one in offered if name == str(one.place)]):
            known = ", ".join(dict.fromkeys(one.label for one in offered))
            raise InputError(f"unknown {kind} {name!r}; {f'choose from {known}' if known else 'these sites have none'}")
        found |= set(meant)
    return [one for one in offered if one in found]


def _only(chosen: Iterable[Channel], replacements: Mapping[str, Replacement]) -> dict[str, Intervention]:
    """Each site's replacement, in these of its heads and in the rows that are not padding."""
    places: dict[str, list[int]] = {}
    for one in chosen:
        places.setdefault(one.site, []).append(one.place)

    def replaced(site: str, value: Any, moment: Moment) -> Any:
        rows, put = rows_of(value, moment)
        here = move(torch.tensor([place in places[site] for place in range(rows.shape[2])]), rows.device)
        return put(
            replacements[site](rows, moment).where(spread(real_rows(rows, moment)[..., None] & here, rows), rows)
        )

    return {site: partial(replaced, site) for site in places}


class _Mean:
    """Each head's mean over the intact run's rows, microsteps and calls; or, if that is not wanted, zero.

    That of a relation is never wanted: a bias that is the same for every key tells no more than a bias of zero.
    """

    def __init__(self, *, wanted: bool) -> None:
        self.wanted, self.count, self._total = wanted, torch.tensor(0), torch.zeros((), dtype=torch.double)

    def add(self, value: Any, moment: Moment) -> Any:
        rows, _ = rows_of(value, moment)
        real = real_rows(rows, moment)
        if self.wanted:
            if self._total.ndim and rows.shape[2:] != self._total.shape:
                raise InputError("its heads change in size, and so have no mean; choose another method")
            self._total = self._total + rows.where(spread(real, rows), 0).sum((0, 1), dtype=torch.double)
        self.count = self.count + real.sum()
        return value

    def replacing(self, rows: Rows, moment: Moment) -> Rows:
        return (self._total / self.count).to(rows.dtype).expand_as(rows) if self.wanted else torch.zeros_like(rows)


def _donor_pool(subject: Subject) -> Episodes:
    """The first few episodes, however the audit is batched."""
    if len(subject.episodes) < 2:
        raise InputError("method=resample takes values from other episodes, so it needs at least two that differ")
    return take(subject.episodes, torch.arange(min(len(subject.episodes), _DONORS, max(2, batch_size_of(subject.env)))))


class _Donors:
    """Each episode gets what crossed the site in one other, drawn from a pool that was played intact.

    It gets the same microstep and call, or the donor's last; and the same row, counted round if the donor has fewer.
    """

    def __init__(self, kept: Activations, pool: Episodes, pairwise: bool) -> None:
        self._frames, self._pool, self._pairwise = kept.frames, pool.index, pairwise
        self._times = sorted(kept.frames)
        # For each time and donor, the latest time at which the donor had rows.
        playing = [real.any(1).cpu() * (place + 1) for place, (_, (_, real)) in enumerate(sorted(kept.frames.items()))]
        self._latest = torch.stack(playing).cummax(0).values - 1 if playing else None

    def replacing(self, rows: Rows, moment: Moment) -> Rows:
        now = bisect_right(self._times, (moment.microstep, moment.call)) - 1
        if self._latest is None or now < 0:
            return rows
        donors, real, given = self._draw(moment.episodes), real_rows(rows, moment), rows.clone()
        times, ranks = self._latest[now, donors], real.cumsum(1) - 1
        for time in times[times >= 0].unique().tolist():
            (kept, had), takers = self._frames[self._times[time]], (times == time).nonzero()[:, 0]
            had = had[donors[takers]]
            places = (~had).argsort(dim=1, stable=True).gather(1, ranks[takers] % had.sum(1, keepdim=True))
            given[takers] = padded(kept[donors[takers, None], places], *rows.shape[1:])
        if self._pairwise and rows.shape[3:] == real.shape[1:]:  # No row may come to read padding.
            return given * real[:, None, None]
        return given

    def _draw(self, episodes: Episodes) -> Int64[Tensor, " batch"]:
        """A place in the pool that is not the episode's own."""
        luck = episodes.uniform("audit/donor", shape=(len(self._pool),))
        return luck.masked_fill(episodes.index[:, None] == self._pool, -1).argmax(1)
