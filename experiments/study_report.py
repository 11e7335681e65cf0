"""What a study's HTML report says. It is computed from the records, so it can be written while the study runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.episode_viewer.assemble import assemble, failures_first
from tensegra.analysis.panels import Clouds
from tensegra.analysis.reports.document import Replays, Report, Section, Tone, counted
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
from .plots import plots
from .records import PLAN, collect, read_records
from .summary import summarise
from .tables import Summary, basis_text, interval_text, judgement, sections

Jobs = Sequence[Mapping[str, Any]]
_MOST_REASONS, _MOST_SPLITS, _MOST_WAITING = 6, 6, 20
_MOST_LOSSES = 12
"""Arms. Beyond that, their losses would take a third of the time, and are left to the records' picture."""
_ALL_JOBS = f"At most {_MOST_WAITING}. `tensegra status` lists them all, and says why."


def study_report(folder: Path, options: ReplayOptions) -> Report:
    """The report of a study's `out`, or of a folder of its records."""
    records = collect(folder) if (folder / PLAN).exists() else read_records(folder)
    summary, jobs = summarise(records), records.jobs
    tables, drawn = sections(summary), plots(summary, jobs, across=3)
    verdict, reasons, tone = _verdict(summary)
    waiting: list[list[Cell]] = [[name] for name in summary["unfinished"][:_MOST_WAITING]]
    has_figures = bool(summary["metrics"])
    losses = [plot for plot in drawn["loss"] if len(records.frozen["arms"]) <= _MOST_LOSSES]
    results = [
        Section("Gates and targets", [*tables.get("Gates", ()), *tables.get("Targets", ())]),
        Section("Effects", [*drawn["contrasts"], *tables.get("Contrasts", ())] * has_figures),
        Section("Endpoints", [*drawn["endpoints"], *tables["Endpoints"]] * has_figures),
        Section("Curves", [*drawn["curves"] * has_figures, *drawn["training"], *losses]),
        compute_section(list(_compute(jobs)), BY_SEED),
        Section("Notes", tables.get("Notes", ())),
        Section("Jobs with no result", [Table("unfinished", ["Job"], waiting, _ALL_JOBS)] if waiting else []),
    ]
    facts: list[list[Cell]] = [
        ["Protocol hash", summary["protocol_hash"]],
        *source_facts(summary["sources"]),
        *receipt_facts([receipt for job in jobs for receipt in job["receipts"]]),
    ]
    arms: list[list[Cell]] = [
        [name, " ".join([*([f"(the weights of {arm['weights']})"] if "weights" in arm else []), *arm["settings"]])]
        for name, arm in records.frozen["arms"].items()
    ]
    splits: list[list[Cell]] = [
        [name, split["split"], split["episodes"], " ".join(split["settings"])]
        for name, split in records.frozen["splits"].items()
    ]
    common = " ".join([*records.frozen["settings"], *records.frozen["overrides"]])
    protocol = [
        Table("arms", ["Arm", "Settings"], arms, f"Every arm is trained with {common}." * bool(common)),
        Table("splits", ["Split", "Stream", "Episodes", "Settings"], splits),
    ]
    background = [
        contract_section({arm: summary["contracts"].get(arm) for arm in records.frozen["arms"]}),
        Section("Protocol and pairing", [*protocol, *tables["Pairing"]]),
        Section("Identity and receipts", [Table("identity", ["Item", "Value"], facts)]),
    ]
    replays = _replays(folder, summary, jobs, options)
    reasons += [basis_text(summary), *changed_verdicts(folder, summary)]
    return Report("Study", records.name, verdict, reasons, results, replays, background, tone, summary["question"])


def _verdict(summary: Summary) -> tuple[str, list[str], Tone]:
    """By the named gates, and by every bound that the protocol declared. What was missed comes first."""
    if not summary["finished"]:
        verdict = f"Unfinished: {len(summary['unfinished']):,} of {summary['jobs']:,} jobs have no result."
        return verdict, ["A figure that lacks any seed is left out, and a gate on it is undecided."], Tone.UNFINISHED
    told = [
        (entry, f"In {entry['endpoint']}, {entry['arm']} gains {interval_text(entry['gain'])} over {entry['baseline']}")
        for entry in summary["contrasts"].values()
    ]
    told += [
        (entry, f"In {entry['endpoint']}, {entry['arm']} has {interval_text(entry['figure'])}")
        for entry in summary["targets"].values()
    ]
    bounded = sorted((pair for pair in told if pair[0]["met"] is not None), key=lambda pair: pair[0]["met"])
    reasons = [f"{text}{_bound(entry)}." for entry, text in (bounded or told)[:_MOST_REASONS]]
    if (unsaid := len(bounded or told) - _MOST_REASONS) > 0:
        reasons.append(f"The tables have {unsaid} more.")
    if not bounded:
        return "The study has finished. It declared no gate or target, so it only measures.", reasons, Tone.NEUTRAL
    met, gates = sum(entry["met"] for entry, _ in bounded), summary["gates"]
    sentences = [f"The gate {name} is {'met' if gate['met'] else 'not met'}." for name, gate in gates.items()]
    if met == len(bounded):
        sentences.append(f"Every declared bound is met ({met} of {met}).")
    else:
        sentences.append(f"The study misses {len(bounded) - met} of its {counted(len(bounded), 'declared bound')}.")
    passed = all(gate["met"] for gate in gates.values()) if gates else met == len(bounded)
    return " ".join(sentences), reasons, Tone.GOOD if passed else Tone.BAD


def _bound(entry: Mapping[str, Any]) -> str:
    if entry["met"] is None:
        return ""
    on = "every seed " if "figure" in entry else "lower end " * (entry["judged_on"] != "estimate")
    return f". {on.capitalize()}{judgement(entry)}" if on else f". The {judgement(entry)}"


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
