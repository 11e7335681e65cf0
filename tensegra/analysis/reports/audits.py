"""The report of an audit. It knows no audit by name: it reads the figures that each one declared."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensegra.analysis.panels import BLUE, GREY, Grid, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Replays, Report, Section
from tensegra.analysis.reports.runs import compute_by_condition, metrics_table, repeats, run_report, split_warning
from tensegra.analysis.tables import Table
from tensegra.intervals import Column, Figure, HeatMap, Interval
from tensegra.runs.folder import INTACT
from tensegra.runs.identity import flatten
from tensegra.runs.stored import StoredRun
from tensegra.runs.sweeps import as_typed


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
    declared = {name: _figure(run.summary.get("figures", {}).get(prefix + name, {})) for name in metrics}
    found = run.summary.get("audits", {}).get(audit, {})
    if prefix:
        yield found["verdict"]
    yield from audit_plots(audit, metrics, declared, list(map(HeatMap.read, found.get("maps", ())))).values()
    yield metrics_table(f"{audit}-figures", metrics, {name: figure.meaning for name, figure in declared.items()})
    if notes := found.get("notes"):
        told = [[name, note if type(note) is float else as_typed(note)] for name, note in flatten(notes).items()]
        yield Table(f"{audit}-notes", ["Note", "Value"], told)


def _figure(stored: Mapping[str, Any]) -> Figure:
    of, less = (Column(**stored[side]) if stored.get(side) else None for side in ("of", "less"))
    return Figure(of or Column("", ""), less, stored.get("meaning", ""))


def audit_plots(
    audit: str, metrics: Mapping[str, Interval | None], declared: Mapping[str, Figure], maps: Sequence[HeatMap]
) -> dict[str, Plot]:
    """An audit's heat `maps`, and its other `figures` as points. One with nothing to show is left out."""
    plots = {}
    if grids := [_grid(one, metrics, declared) for one in maps if one.cells]:
        caption = "Each cell is a mean. A hatched one had nothing to count."
        caption += " A difference is bold if its 95% interval excludes zero." * any(grid.paired for grid in grids)
        plots["maps"] = Plot(f"{audit}-maps", caption, grids)
    mapped = {name for one in maps for name in one.cells.values()}
    if panels := _panels({name: figure for name, figure in metrics.items() if name not in mapped}, declared):
        paired = " A difference is paired by episode, and grey if its interval holds zero."
        caption = "Means with 95% intervals." + paired * any(panel.zero for panel in panels)
        plots["figures"] = Plot(audit, caption, panels, 2 if len(panels) == 4 else 3)
    return plots


def _grid(heat_map: HeatMap, metrics: Mapping[str, Interval | None], declared: Mapping[str, Figure]) -> Grid:
    cells = {(str(row), str(column)): metrics.get(name) for (row, column), name in heat_map.cells.items()}
    paired = any(declared[name].less for name in heat_map.cells.values() if name in declared)
    return Grid(heat_map.title, heat_map.columns, heat_map.rows, cells, paired)


def _panels(metrics: Mapping[str, Interval | None], declared: Mapping[str, Figure]) -> list[Rows]:
    """`A/B` is row B of panel A. Other figures share a panel if they are shares, and else have their own."""
    panels: dict[tuple[str, bool], list[Row]] = {}
    for name, figure in metrics.items():
        if figure is None:
            continue
        family, _, member = name.partition("/")
        difference = declared[name].less is not None
        if not member:
            shared = "differences" if difference else "shares"
            family, member = (shared, name) if -1 <= figure.low <= figure.high <= 1 else (name, "")
        unclear = difference and figure.low <= 0 <= figure.high
        panels.setdefault((family, difference), []).append(Row(member, figure, GREY if unclear else BLUE))
    ordered = sorted(panels.items(), key=lambda panel: (not panel[0][1], -len(panel[1])))
    return [Rows(_title(family, rows, declared), rows, zero=difference) for (family, difference), rows in ordered]


def _title(family: str, rows: list[Row], declared: Mapping[str, Figure]) -> str:
    """`effect` alone does not say on what."""
    figure = declared.get(f"{family}/{rows[0].label}")
    if family.endswith("effect") and figure and figure.less and figure.less.condition.rpartition("/")[2] == INTACT:
        return f"change in {figure.of.name}"
    return family.replace("_", " ")
