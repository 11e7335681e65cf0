"""The report of a sweep, or of any folder of runs. Jobs that differ only in their seed form a group.

A group's interval is Student's over its seeds, and never narrower than their episodes alone would give. Where all seeds
play one finite set of examples, `n` counts those once, and the two uncertainties are added. Groups are ranked by the
first headline metric or paired audit figure in which one leads. Plots hold the first 40 groups.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensegra.analysis.contrasts import Estimate
from tensegra.analysis.panels import Lines, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Replays, Report, Section, Tone, with_interval
from tensegra.analysis.reports.sections import (
    BY_SEED,
    compute_panels,
    compute_section,
    contract_section,
    receipt_facts,
    source_facts,
    thinned,
)
from tensegra.analysis.tables import Cell, Table
from tensegra.errors import counted
from tensegra.intervals import interval
from tensegra.metrics import Directions
from tensegra.runs.stored import StoredRun, interval_of
from tensegra.runs.sweeps import JobStatus, State, differences, label_of

_LONGEST_LABEL = 60
MOST_PLOTTED = 40
_MOST_METRICS, _MOST_CURVES, _MOST_SEEDS = 4, 12, 10
_INTERVALS = "Student's 95% interval over seeds, never narrower than the episodes alone would give"


@dataclass(frozen=True)
class Group:
    """The jobs of a sweep that differ only in their seed. It has figures only once all of them have finished."""

    label: str
    settings: dict[str, Any]
    """Those in which groups differ."""
    jobs: dict[int, JobStatus]
    """By seed."""
    finite: bool = False
    """Its seeds play the examples of one finite set, so that another seed adds no example."""

    @property
    def whole(self) -> bool:
        return all(job.state is State.FINISHED for job in self.jobs.values())

    def means(self, metric: str) -> dict[int, float]:
        """Each seed's mean of a metric. Empty unless every job has it."""
        found = {seed: job.metrics.get(metric, {}).get("mean") for seed, job in self.jobs.items()}
        return {seed: mean for seed, mean in found.items() if mean is not None} if None not in found.values() else {}

    def estimate(self, metric: str, seeds: Sequence[int]) -> Estimate | None:
        """Student's interval over the seeds, and no narrower than their episodes alone would make it."""
        if not (means := self.means(metric)):
            return None
        across, (below, above, n) = interval(list(means.values())), self._over_episodes(metric)
        # The seeds' spread holds none of the luck of examples that they share.
        join = math.hypot if self.finite else max
        half = across.high - across.mean
        low, high = across.mean - join(half, below), across.mean + join(half, above)
        if any(set(job.kinds.rates) & {metric, *metric.split("/")} for job in self.jobs.values()):
            low, high = max(low, 0.0), min(high, 1.0)
        return Estimate(across.mean, low, high, n, _by_seed(means, seeds))

    def gain(self, other: "Group", metric: str, seeds: Sequence[int]) -> Estimate | None:
        """This group less the other, paired by seed. None unless they have the same seeds, and at least two."""
        ours, theirs = self.means(metric), other.means(metric)
        if len(ours) < 2 or ours.keys() != theirs.keys():
            return None
        gains = {seed: mean - theirs[seed] for seed, mean in ours.items()}
        found = interval(list(gains.values()))
        (*our_reach, our_n), (*their_reach, their_n) = self._over_episodes(metric), other._over_episodes(metric)
        half = found.high - found.mean
        if self.finite or other.finite or math.isclose(min(gains.values()), max(gains.values()), abs_tol=1e-12):
            # The seeds do not show the episodes' luck, and summaries cannot pair that, so both groups' counts in full.
            half = math.hypot(half, max(our_reach), max(their_reach))
        return Estimate(found.mean, found.mean - half, found.mean + half, min(our_n, their_n), _by_seed(gains, seeds))

    def _over_episodes(self, metric: str) -> tuple[float, float, int]:
        """How far below and above its mean an interval over the episodes alone reaches, and how many are distinct."""
        own = [found for job in self.jobs.values() if (found := interval_of(job.metrics[metric]))]
        shrink = len(own) ** (-1 if self.finite else -1.5)
        below, above = sum(one.mean - one.low for one in own), sum(one.high - one.mean for one in own)
        return shrink * below, shrink * above, max(one.n for one in own) if self.finite else sum(one.n for one in own)


def grouped(jobs: Sequence[JobStatus]) -> list[Group]:
    """Group jobs by their settings. A group is labelled by those or, if they are long or repeated, by its folder."""
    differing, verbs = differences(jobs), {job.verb for job in jobs}
    members: dict[tuple[str, int], dict[int, JobStatus]] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for job in jobs:
        settings = {key: value for key, value in differing[job.folder].items() if key != "seed"}
        text = f"{job.verb if len(verbs) > 1 else ''} {label_of(settings)}".strip()
        seed = job.settings.get("seed", 0)
        # The same settings and seed again, in a copied folder say, are no further seed.
        members.setdefault((text, repeats[text, seed]), {})[seed] = job
        repeats[text, seed] += 1
    groups = []
    for (text, repeat), by_seed in members.items():
        first = next(iter(by_seed.values())).folder
        by_folder = first + (f" and {len(by_seed) - 1} more" if len(by_seed) > 1 else "")
        too_long = len(text) > _LONGEST_LABEL and by_seed[min(by_seed)].planned is None
        label = by_folder if repeat or too_long else text or "all seeds"
        settings = {key: value for key, value in differing[first].items() if key != "seed"}
        groups.append(Group(label, settings, dict(sorted(by_seed.items()))))
    return groups


def _by_seed(values: Mapping[int, float], seeds: Sequence[int]) -> tuple[float, ...]:
    return tuple(values.get(seed, math.nan) for seed in seeds)


def means_of(job: JobStatus) -> dict[str, float]:
    """A job's mean of each metric. One that had nothing to count is left out."""
    return {name: figure["mean"] for name, figure in job.metrics.items() if figure["n"]}


def sweep_report(folder: Path, groups: Sequence[Group], replays: Replays) -> Report:
    """The report of these groups. Its verdict names the best, and says that this was not chosen beforehand."""
    jobs = [job for group in groups for job in group.jobs.values()]
    seeds = sorted({seed for group in groups for seed in group.jobs})
    waiting = [job for job in jobs if job.state is not State.FINISHED]
    # Reading a folder costs more than its summary did, so each group's first job stands for the rest.
    runs = {g.label: StoredRun(folder / next(iter(g.jobs.values())).folder) for g in groups if g.whole}
    groups = [replace(g, finite=g.whole and "examples" in runs[g.label].summary) for g in groups]
    figures = {
        metric: {g.label: g.estimate(metric, seeds) for g in groups} for metric in _shown_metrics(groups, runs.values())
    }
    directions = {metric: way for run in runs.values() for metric, way in run.directions.items()}
    sources = source_facts(run.source for run in runs.values())

    gains: list[Block] = []
    if waiting:
        states = ", ".join(f"{n:,} {state}" for state, n in Counter(job.state for job in waiting).items())
        verdict = f"Unfinished: {len(waiting):,} of {len(jobs):,} jobs have no result ({states})."
        reasons = ["A group that lacks any of its seeds has no figure, and no groups are ranked."]
    else:
        verdict, reasons, gains = _ranking(groups, figures, directions, seeds)
    reasons.append(
        f"{counted(len(jobs), 'job')} in {counted(len(groups), 'group')}, over {counted(len(seeds), 'seed')}."
    )
    if any(len(group.jobs) == 1 for group in groups):
        reasons.append("With one seed, an interval shows how episodes vary, and nothing of how seeds do.")
    if len({run.identity["source_hash"] for run in runs.values()}) > 1:
        reasons.append("The groups were not all run by the same source code.")
    if any(job.settings.get("split", "held_out") != "held_out" for job in jobs):
        reasons.append("Not every figure is of the held-out split.")

    points = {g.label: list(map(means_of, g.jobs.values())) for g in groups if g.whole}
    rows: list[list[Cell]] = [[job.folder, job.state.value, job.error or ""] for job in waiting]
    results = [
        Section("Jobs with no result", [Table("unfinished", ["Job", "State", "Error"], rows)] if rows else []),
        Section("Effects", [*_levels(groups, figures, seeds), *gains]),
        Section("Curves", [*_by_setting(groups, figures, seeds), *_training(folder, groups)]),
        compute_section(compute_panels(points, (name for job in jobs for name in job.kinds.compute)), BY_SEED),
    ]
    facts = [*sources, *receipt_facts([attempt for job in jobs for attempt in job.attempts])]
    members: list[list[Cell]] = [
        [g.label, label_of(g.settings), ", ".join(job.folder for job in g.jobs.values())] for g in groups
    ]
    background = [
        contract_section({label: run.summary.get("contract") for label, run in runs.items()}),
        Section(
            "Identity and receipts",
            [Table("identity", ["Item", "Value"], facts), Table("jobs", ["Group", "Settings", "Folders"], members)],
        ),
    ]
    tone = Tone.UNFINISHED if waiting else Tone.NEUTRAL
    return Report("Sweep", folder.resolve().name, verdict, reasons, results, replays, background, tone)


Figures = dict[str, dict[str, Estimate | None]]
"""By metric and group."""


def _shown_metrics(groups: Sequence[Group], runs: Iterable[StoredRun]) -> list[str]:
    """The headlines and the audits' paired differences where there are any, and else the first few metrics."""
    jobs = [job for group in groups for job in group.jobs.values()]
    leading = [name for job in jobs for name in job.kinds.headlines if name in job.metrics]
    leading += [name for run in runs for name, figure in run.summary.get("figures", {}).items() if figure.get("less")]
    return list(dict.fromkeys(leading or [name for job in jobs for name in job.metrics]))[: 3 * _MOST_METRICS]


def _ranking(
    groups: Sequence[Group], figures: Figures, directions: Directions, seeds: list[int]
) -> tuple[str, list[str], list[Block]]:
    """By the first metric in which one of several groups leads. One that has no direction is described, and not won."""
    known = {metric: {n: f for n, f in found.items() if f} for metric, found in figures.items() if any(found.values())}
    if not known:
        return "Every job has finished, but no figure is common to a group's seeds.", [], []
    signs = {metric: -1 if directions.get(metric) == "lower" else 1 for metric in known}
    merits = {metric: [signs[metric] * figure.mean for figure in found.values()] for metric, found in known.items()}
    metric = max(merits, key=lambda m: (len(merits[m]) > 1, merits[m].count(max(merits[m])) == 1, m in directions))
    ranked = sorted(known[metric].items(), key=lambda pair: -signs[metric] * pair[1].mean)
    name, (first, last) = metric.replace("_", " "), ("highest", "lowest")[:: signs[metric]]
    (best, top), (worst, bottom) = ranked[0], ranked[-1]
    if top.mean == bottom.mean:
        where = f" for {best}" if len(ranked) == 1 else f" in each of {len(ranked):,} groups"
        return f"Mean {name} is {with_interval(top)}{where * (len(groups) > 1)}.", [], []
    tied = merits[metric].count(max(merits[metric])) - 1
    verdict = f"Mean {name} is {first} for {best}{f' and {tied} more' * bool(tied)}, at {with_interval(top)}."
    reasons = [f"It is {last} for {worst}, at {with_interval(bottom)}."]
    by_label = {group.label: group for group in groups}
    gains = {label: gain for label, _ in ranked[1:] if (gain := by_label[best].gain(by_label[label], metric, seeds))}
    if not gains:
        return verdict, reasons, []
    clear = sum(min(signs[metric] * gain.low, signs[metric] * gain.high) > 0 for gain in gains.values())
    behind = "every other group" if clear == len(gains) else f"{clear} of {len(gains)} others" if clear else "no other"
    lead = f"{'ahead of' if metric in directions else 'above'} {behind}"
    reasons.append(
        f"Paired by seed, the {first} is clearly {lead}. It was picked afterwards, so confirm it in a study."
    )
    panel = Rows(f"{name} of {best}, less that of", [Row(*pair) for pair in gains.items()][:MOST_PLOTTED], zero=True)
    caption = "Differences, paired by seed: mean and Student's 95% interval, with a grey point a seed."
    return verdict, reasons, [Plot("differences", caption, [panel], seeds=seeds)]


def _levels(groups: Sequence[Group], figures: Figures, seeds: list[int]) -> Iterator[Block]:
    known = {metric: found for metric, found in figures.items() if any(found.values())}
    drawn = [(group.label, "" if group.whole else " (unfinished)") for group in groups[:MOST_PLOTTED]]
    if panels := [Rows(m, [Row(label + mark, found[label]) for label, mark in drawn]) for m, found in known.items()]:
        more = f" Only the first {MOST_PLOTTED} groups are drawn." * (len(groups) > MOST_PLOTTED)
        yield Plot("groups", f"Mean and {_INTERVALS}, with a grey point a seed.{more}", panels, seeds=seeds)
    for page, start in enumerate(range(0, len(known), _MOST_METRICS)):
        shown = list(known)[start : start + _MOST_METRICS]
        rows: list[list[Cell]] = [
            [g.label, len(g.jobs), *(with_interval(known[m][g.label]) if g.whole else "unfinished" for m in shown)]
            for g in groups
        ]
        yield Table("metrics" + f"-{page + 1}" * bool(page), ["Group", "Seeds", *shown], rows)


def _by_setting(groups: Sequence[Group], figures: Figures, seeds: list[int]) -> Iterator[Block]:
    """Against the numeric setting with the most values, with a line for each combination of the others."""
    numeric = [key for key in groups[0].settings if all(type(g.settings.get(key)) in (int, float) for g in groups)]
    values = {key: len({group.settings[key] for group in groups}) for key in numeric}
    if max(values.values(), default=0) < 3:
        return
    key, panels = max(values, key=values.__getitem__), []
    for metric, found in list(figures.items())[:3]:
        lines: dict[str, dict[float, Estimate]] = {}
        for group in sorted(groups, key=lambda group: group.settings[key]):
            if figure := found[group.label]:
                label = label_of({other: value for other, value in group.settings.items() if other != key})
                lines.setdefault(label, {})[group.settings[key]] = figure
        panels += [Lines(metric, key, lines)] if 0 < len(lines) <= _MOST_CURVES else []
    yield from Plot("curves", f"Mean and {_INTERVALS}.", panels, seeds=seeds).without_single_points()


def _training(folder: Path, groups: Sequence[Group]) -> Iterator[Block]:
    panels = []
    for group in [group for group in groups if any(job.step for job in group.jobs.values())][:_MOST_CURVES]:
        curves = {seed: StoredRun(folder / job.folder).curve for seed, job in list(group.jobs.items())[:_MOST_SEEDS]}
        lines = {
            f"seed {seed}": thinned(curve["selection/utility"], smooth=False)
            for seed, curve in curves.items()
            if "selection/utility" in curve
        }
        panels += [Lines(group.label, "update", lines)] if lines else []
    caption = "Utility on the selection split, during training."
    yield from Plot("training", caption, panels, 4, share_y=True).without_single_points()
