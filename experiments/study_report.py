"""What a study's HTML report says. It is computed from the records, so it can be written while the study runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.episode_viewer.assemble import assemble, failures_first
from tensegra.analysis.panels import Clouds
from tensegra.analysis.reports.document import Block, Replays, Report, Section
from tensegra.analysis.reports.sections import (
    BY_SEED,
    compute_panels,
    compute_section,
    contract_section,
    receipt_facts,
    source_facts,
)
from tensegra.analysis.tables import Cell, Table
from tensegra.runs.folder import SUMMARY
from tensegra.runs.released import stored_kinds
from tensegra.runs.stored import StoredRun

from .analyse import changed_verdicts
from .findings import answer, measured
from .plots import plots
from .records import PLAN, collect, read_records
from .summary import summarise
from .tables import Summary, basis_text, interval_text, sections

Jobs = Sequence[Mapping[str, Any]]
_MOST_SPLITS, _MOST_WAITING, _SIDE_BY_SIDE = 6, 20, 3
_MOST_LOSSES = 12
"""Arms. Beyond that, their losses would take a third of the time, and are left to the records' picture."""
_CAPTIONS = {
    "contrasts": "A contrast is an arm's gain over a baseline, which is positive where the arm is better. Its "
    "criterion bounds the low end of the 95% interval, unless it names the estimate.",
    "gates": "A gate is a set of criteria, declared beforehand, that must all be met.",
    "targets": "A target bounds an arm's own figure, and must hold in every seed.",
}
_ALL_JOBS = f"At most {_MOST_WAITING}. `tensegra status` lists them all, and says why."


def study_report(folder: Path, options: ReplayOptions) -> Report:
    """The report of a study's `out`, or of a folder of its records."""
    records = collect(folder) if (folder / PLAN).exists() else read_records(folder)
    summary, jobs = summarise(records), records.jobs
    tables, drawn = sections(summary), plots(summary, jobs, across=3)
    verdict, reasons, tone = answer(summary)
    waiting: list[list[Cell]] = [[name] for name in summary["unfinished"][:_MOST_WAITING]]
    (compared, paired), notes = _contrasts(tables), [*summary["notes"], *changed_verdicts(folder, summary)]
    has_figures = bool(summary["metrics"])
    losses = [plot for plot in drawn["loss"] if len(records.frozen["arms"]) <= _MOST_LOSSES]
    results = [
        Section("Effects", [*drawn["contrasts"], *compared] * has_figures),
        Section("Endpoints", [*drawn["endpoints"], *_endpoints(summary)] * has_figures),
        Section("Gates and targets", [_told(t, 0) for t in (*tables.get("Gates", ()), *tables.get("Targets", ()))]),
        Section("Curves", [*drawn["curves"] * has_figures, *drawn["training"], *losses]),
        compute_section(list(_compute(jobs)), BY_SEED),
        Section("Notes", [[basis_text(summary), *notes]]),
        Section("Jobs with no result", [Table("unfinished", ["Job"], waiting, _ALL_JOBS)] if waiting else []),
    ]
    facts: list[list[Cell]] = [
        ["Protocol hash", summary["protocol_hash"]],
        *source_facts(summary["sources"]),
        *receipt_facts([receipt for job in jobs for receipt in job["receipts"]]),
    ]
    sources = {"weights": "the weights of", "init_from": "trained on from"}
    arms: list[list[Cell]] = [
        [name, " ".join([*(f"({text} {arm[key]})" for key, text in sources.items() if key in arm), *arm["settings"]])]
        for name, arm in records.frozen["arms"].items()
    ]
    splits: list[list[Cell]] = [
        [name, split["split"], split["episodes"], " ".join(split["settings"])]
        for name, split in records.frozen["splits"].items()
    ]
    measures: list[list[Cell]] = [[name, measured(one), one["better"]] for name, one in summary["endpoints"].items()]
    common = " ".join([*records.frozen["settings"], *records.frozen["overrides"]])
    protocol = [
        Table("arms", ["Arm", "Settings"], arms, f"Every arm is trained with {common}." * bool(common)),
        Table("splits", ["Split", "Stream", "Episodes", "Settings"], splits),
        Table("measures", ["Endpoint", "Measures", "Better if"], measures),
    ]
    background = [
        contract_section({arm: summary["contracts"].get(arm) for arm in records.frozen["arms"]}),
        Section("Protocol and pairing", [*protocol, *tables["Pairing"], *paired]),
        Section("Identity and receipts", [Table("identity", ["Item", "Value"], facts)]),
    ]
    replays = _replays(folder, summary, jobs, options)
    return Report("Study", records.name, verdict, reasons, results, replays, background, tone, summary["question"])


def _contrasts(tables: Mapping[str, list[Block]]) -> tuple[list[Table], list[Table]]:
    """The table of gains, whose seeds are left to the plot, and that of what each pair of arms shares."""
    if "Contrasts" not in tables:
        return [], []
    whole = cast(Table, tables["Contrasts"][-1])
    gains = Table(whole.name, [*whole.header[:5], "Criterion"], [[*row[:5], row[6]] for row in whole.rows])
    pairs = list(dict.fromkeys((arm, baseline, shared) for _, _, arm, baseline, *_, shared in whole.rows))
    return [_told(gains, 3)], [Table("pairs", ["Arm", "Baseline", "What they share"], pairs, nested=1)]


def _told(block: Block, nested: int) -> Table:
    """One of `table.md`'s tables with its terms defined, less each column that is empty or says nothing new."""
    table = cast(Table, block)
    columns, caption = dict(zip(table.header, zip(*table.rows, strict=True), strict=True)), _CAPTIONS[table.name]
    names = columns[table.header[0]]
    if columns.get("Endpoint") == names:
        del columns[table.header[0]]
    if len(names) > 1 and len(arms := set(columns.get("Arm", ()))) == 1:
        caption += f" In every row the arm is {arms.pop()}."
        del columns["Arm"]
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    nested = sum(name in columns for name in table.header[:nested])
    return Table(table.name, list(columns), list(zip(*columns.values(), strict=True)), caption, nested)


def _endpoints(summary: Summary) -> Iterator[Table]:
    """A table for each few endpoints that have the same arms. Those of a single arm are the rows of one."""
    by_arms: dict[tuple[str, ...], dict[str, Mapping[str, Any]]] = {}
    for name, endpoint in summary["endpoints"].items():
        title = name + " (lower is better)" * (endpoint["better"] == "lower")
        by_arms.setdefault(tuple(endpoint["arms"]), {})[title] = endpoint["arms"]
    for arms, figures in by_arms.items():
        if len(arms) == 1:
            rows = [[title, interval_text(of[arms[0]])] for title, of in figures.items()]
            yield Table("endpoints", ["Endpoint", arms[0]], rows)
            continue
        titles = list(figures)
        for shown in (titles[start : start + _SIDE_BY_SIDE] for start in range(0, len(titles), _SIDE_BY_SIDE)):
            rows = [[arm, *(interval_text(figures[title][arm]) for title in shown)] for arm in arms]
            yield Table("endpoints", ["Arm", *shown], rows)


def _compute(jobs: Jobs) -> Iterator[Clouds]:
    """A panel a split, by its first measure of compute; or every measure, if the splits are few."""
    pending = {(job["split"], job["arm"]) for job in jobs if not job["finished"]}
    splits: dict[str, dict[str, list[Mapping[str, float]]]] = {}
    for job in jobs:
        if job["verb"] == "eval" and (job["split"], job["arm"]) not in pending:
            splits.setdefault(job["split"], {}).setdefault(job["arm"], []).append(job["means"])
    measures = [name for job in jobs if job["finished"] for name in stored_kinds(job).compute]
    for split, arms in list(splits.items())[:_MOST_SPLITS]:
        yield from compute_panels(arms, measures, split)[: 1 if len(splits) > 2 else None]


def _replays(folder: Path, summary: Summary, jobs: Jobs, options: ReplayOptions) -> Replays:
    """From each arm's least successful evaluation. The arms that are on trial come first."""
    runs: dict[str, dict[str, tuple[StoredRun, Mapping[str, float]]]] = {}
    on_trial = [entry["arm"] for kind in ("targets", "contrasts") for entry in summary[kind].values()]
    for job in sorted(jobs, key=lambda job: job["arm"] not in on_trial):
        path = folder / job["folder"]
        if job["split"] is not None and job["finished"] and (path / SUMMARY).exists():
            means = {name: mean for name, mean in job["means"].items() if mean is not None}
            label = f"{job['arm']} on {job['split']}" + ("" if job["seed"] is None else f", seed {job['seed']}")
            runs.setdefault(job["arm"], {})[label] = StoredRun(path), means
    if not runs and options.episodes and not (folder / PLAN).exists():
        return Replays(
            notes=["No episode can be shown: a study's records hold no checkpoint. Report on its out instead."]
        )
    return assemble([failures_first(of_arm) for of_arm in runs.values()], options)
