"""The report of a sweep, or of any folder of runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tensegra.analysis.contrasts import Estimate
from tensegra.analysis.panels import Lines, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Reel, Report, Section, Tone, counted, with_interval
from tensegra.analysis.reports.groups import Group, means_of
from tensegra.analysis.reports.runs import OUTCOMES
from tensegra.analysis.reports.sections import (
    BY_SEED,
    compute_panels,
    compute_section,
    contract_section,
    receipt_facts,
    setting,
    source_facts,
    source_of,
    thinned,
)
from tensegra.analysis.reports.stored import StoredRun
from tensegra.analysis.tables import Cell, Table
from tensegra.directions import Directions
from tensegra.runs.sweeps import State

MOST_PLOTTED = 40
_MOST_METRICS, _MOST_CURVES, _MOST_SEEDS = 4, 12, 10
_INTERVALS = "Student's 95% interval over seeds, never narrower than the episodes alone would give"


def sweep_report(folder: Path, groups: Sequence[Group], reel: Reel) -> Report:
    """The verdict names the best group, which was not chosen beforehand, and says so."""
    jobs = [job for group in groups for job in group.jobs.values()]
    seeds = sorted({seed for group in groups for seed in group.jobs})
    waiting = [job for job in jobs if job.state is not State.FINISHED]
    # Reading a folder costs more than its summary did, so each group's first job stands for the rest.
    runs = {g.label: StoredRun(folder / next(iter(g.jobs.values())).folder) for g in groups if g.whole}
    groups = [replace(g, finite=g.whole and "examples" in runs[g.label].summary) for g in groups]
    figures = {metric: {g.label: g.estimate(metric, seeds) for g in groups} for metric in _shown_metrics(groups)}
    directions = {metric: way for run in runs.values() for metric, way in run.directions.items()}
    sources = source_facts(map(source_of, runs.values()))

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
        compute_section(compute_panels(points), BY_SEED),
    ]
    facts = [*sources, *receipt_facts([attempt for job in jobs for attempt in job.attempts])]
    members: list[list[Cell]] = [
        [
            g.label,
            ", ".join(f"{k}={setting(v)}" for k, v in g.settings.items()),
            ", ".join(j.folder for j in g.jobs.values()),
        ]
        for g in groups
    ]
    background = [
        contract_section({label: run.summary.get("contract") for label, run in runs.items()}),
        Section(
            "Identity and receipts",
            [Table("identity", ["Item", "Value"], facts), Table("jobs", ["Group", "Settings", "Folders"], members)],
        ),
    ]
    tone = Tone.UNFINISHED if waiting else Tone.NEUTRAL
    return Report("Sweep", folder.resolve().name, verdict, reasons, results, reel, background, tone)


Figures = dict[str, dict[str, Estimate | None]]
"""By metric and group."""


def _shown_metrics(groups: Sequence[Group]) -> list[str]:
    """Outcomes, effects and headroom where there are any, and else the first few."""
    names = list(dict.fromkeys(name for group in groups for job in group.jobs.values() for name in job.metrics))
    effects = [name for name in names if "effect" in name.split("/")]
    return ([name for name in ("headroom", *OUTCOMES) if name in names] + effects or names)[: 3 * _MOST_METRICS]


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
                label = " ".join(f"{other}={setting(value)}" for other, value in group.settings.items() if other != key)
                lines.setdefault(label, {})[group.settings[key]] = figure
        panels += [Lines(metric, key, lines)] if 0 < len(lines) <= _MOST_CURVES else []
    if panels:
        yield Plot("curves", f"Mean and {_INTERVALS}.", panels, seeds=seeds)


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
    if panels:
        yield Plot("training", "Utility on the selection split, during training.", panels, 4, share_y=True)
