"""The report of an audit. It knows no audit by name: it reads the figures that each one declared."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensegra.analysis.panels import BLUE, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Replays, Report, Section
from tensegra.analysis.reports.runs import compute_by_condition, metrics_table, repeats, run_report, split_warning
from tensegra.analysis.tables import Table
from tensegra.intervals import Interval
from tensegra.runs.identity import flatten
from tensegra.runs.stored import INTACT, StoredRun
from tensegra.runs.sweeps import as_typed

_GREY = "#8a8f98"


def audit_report(run: StoredRun, replays: Replays) -> Report:
    """The report of an audit run: a section for each audit that ran, and the reason for each that did not."""
    summary, prefixes = run.summary, audit_prefixes(run)
    verdict, reasons = summary.get("verdict", "The audit gave no verdict."), []
    if any(prefixes.values()):
        # Of several, one that names a decision leads.
        (first, *others), verdicts = prefixes, {name: found["verdict"] for name, found in summary["audits"].items()}
        if _blames(run, first):
            verdict, reasons = verdicts[first], [*(f"{name}: {verdicts[name]}" for name in others), verdict]
        else:
            reasons = [f"{name}: {verdicts[name]}" for name in prefixes]
    reasons += [
        f"An audit plays each condition on the same {run.config['split'].replace('_', '-')} episodes, with the weights "
        "frozen. Each figure's n counts those that it rests on.",
        *repeats(run),
        *split_warning(run),
    ]
    results = [Section(f"Audit: {name}", list(_blocks(run, name, prefix))) for name, prefix in prefixes.items()]
    if skipped := summary.get("skipped"):
        results.append(Section("Not applicable", [Table("skipped", ["Audit", "Why"], list(skipped.items()))]))
    played = {
        prefix: sum(n.startswith(prefix) and "utility" in rows for n, rows in run.conditions.items())
        for prefix in prefixes.values()
    }
    results.append(compute_by_condition(run, max(played, key=played.__getitem__, default="")))
    return run_report(run, verdict, reasons, results, replays)


def audit_prefixes(run: StoredRun) -> dict[str, str]:
    """For each audit that ran, what its conditions' and figures' names begin with. One that blames comes first."""
    chosen = run.config["audit"]["name"]
    names = sorted(run.summary.get("audits", [chosen]), key=lambda name: not _blames(run, name))
    return {name: "" if name == chosen else f"{name}/" for name in names}


def _blames(run: StoredRun, audit: str) -> bool:
    return any("microstep" in finding for finding in run.details.get(audit, {}).values())


def _blocks(run: StoredRun, audit: str, prefix: str) -> Iterator[Block]:
    metrics = {name.removeprefix(prefix): figure for name, figure in run.metrics.items() if name.startswith(prefix)}
    declared = {name: run.summary.get("figures", {}).get(prefix + name, {}) for name in metrics}
    found = run.summary.get("audits", {}).get(audit, {})
    if prefix:
        yield found["verdict"]
    if panels := _panels(metrics, declared):
        paired = " A difference is paired by episode, and grey if its interval holds zero."
        caption = "Means with 95% intervals." + paired * any(panel.zero for panel in panels)
        yield Plot(audit, caption, panels, 2 if len(panels) == 4 else 3)
    yield metrics_table(f"{audit}-figures", metrics, {name: one.get("meaning", "") for name, one in declared.items()})
    if notes := found.get("notes"):
        told = [[name, note if type(note) is float else as_typed(note)] for name, note in flatten(notes).items()]
        yield Table(f"{audit}-notes", ["Note", "Value"], told)


def _panels(metrics: Mapping[str, Interval | None], declared: Mapping[str, Any]) -> list[Rows]:
    """`A/B` is row B of panel A. Other figures share a panel if they are shares, and else have their own."""
    panels: dict[tuple[str, bool], list[Row]] = {}
    for name, figure in metrics.items():
        if figure is None:
            continue
        family, _, member = name.partition("/")
        difference = declared[name].get("less") is not None
        if not member:
            shared = "differences" if difference else "shares"
            family, member = (shared, name) if -1 <= figure.low <= figure.high <= 1 else (name, "")
        unclear = difference and figure.low <= 0 <= figure.high
        panels.setdefault((family, difference), []).append(Row(member, figure, _GREY if unclear else BLUE))
    ordered = sorted(panels.items(), key=lambda panel: (not panel[0][1], -len(panel[1])))
    return [Rows(_title(family, rows, declared), rows, zero=difference) for (family, difference), rows in ordered]


def _title(family: str, rows: list[Row], declared: Mapping[str, Any]) -> str:
    """`effect` alone does not say on what."""
    figure = declared.get(f"{family}/{rows[0].label}", {})
    against_intact = (figure.get("less") or {}).get("condition", "").rpartition("/")[2] == INTACT
    is_effect = family.endswith("effect") and against_intact
    return f"change in {figure['of']['name']}" if is_effect else family.replace("_", " ")
