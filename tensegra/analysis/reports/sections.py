"""The sections that every kind of report has: compute against utility, the contract, and the identity."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from tensegra.analysis.panels import Clouds
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Section
from tensegra.analysis.tables import Cell, Table
from tensegra.registry import Kind, is_registered
from tensegra.runs.identity import flatten, is_incidental
from tensegra.runs.receipts import read_attempts
from tensegra.runs.stored import StoredRun
from tensegra.runs.sweeps import as_typed

MOST_CLOUDS = 20
BY_SEED = f"A small point a seed, and a large one for their mean. At most {MOST_CLOUDS} are drawn."
_CURVE_POINTS = 200
Groups = Mapping[str, Sequence[Mapping[Any, Any]]]
"""By label, the metrics of each point."""


def compute_panels(groups: Groups, measures: Iterable[str], title: str = "") -> list[Clouds]:
    """Utility against each measure of compute. An agent that counts none of one would look free, so it is left out."""
    panels = []
    for measure in dict.fromkeys(measures):
        label = "network FLOPs" if measure == "flops" else measure.replace("_", " ")
        clouds = {
            name: cloud
            for name, points in list(groups.items())[:MOST_CLOUDS]
            if (cloud := [(p[measure], p["utility"]) for p in points if _finite(p.get(measure), p.get("utility"))])
            and any(spent for spent, _ in cloud)
        }
        if clouds:
            panels.append(Clouds(title and f"{title}, by {label}", f"{label} an episode", "utility", clouds))
    return panels


def compute_section(panels: Sequence[Clouds], caption: str) -> Section:
    """The section that plots utility against compute. It is empty for a supervised task, which has no utility."""
    return Section("Compute against utility", [Plot("compute", caption, panels)] if panels else [])


def thinned(series: "pd.Series[float]", *, smooth: bool) -> dict[float, float]:
    """At most 200 points of a curve: the last of each run of updates or, if `smooth`, their mean."""
    series = series[series.abs() < math.inf]
    size = max(1, math.ceil(len(series) / _CURVE_POINTS))
    runs = (series.iloc[start : start + size] for start in range(0, len(series), size))
    return {float(run.index[-1]): float(run.mean() if smooth else run.iloc[-1]) for run in runs}


def contract_section(contracts: Mapping[str, Mapping[str, Sequence[str]] | None]) -> Section:
    """The section on each named agent's information contract. With several, a clause names those that it holds for."""
    known = {name: contract for name, contract in contracts.items() if contract}
    rows: list[list[Cell]] = []
    for part in ("inputs", "supervision", "priors") if known else ():
        clauses: dict[str, list[str]] = {}
        for name, contract in known.items():
            for clause in contract.get(part) or ["none"]:
                clauses.setdefault(clause, []).append(name)
        for clause, names in clauses.items():
            rows.append([part.title(), clause, "all" if len(names) == len(known) else "; ".join(names)])
    columns = 2 + (len(known) > 1)
    caption = "What the agent is shown, what it was taught from, and what is built in. Read every figure beside this."
    table = Table("contract", ["Part", "Clause", "Holds for"][:columns], [row[:columns] for row in rows], caption, 1)
    return Section("Information contract", [table] if rows else [])


def identity_section(run: StoredRun) -> Section:
    """The section on a run's command, hashes, versions, cost and settings."""
    identity, attempts = run.identity, read_attempts(run.path)
    facts: list[list[Cell]] = [["Command", " ".join(map(_quoted, last["command"]))] for last in attempts[-1:]]
    facts += [
        ["Settings hash", identity["config_hash"]],
        *([f"Input {name}", digest] for name, digest in identity["inputs"].items()),
        *source_facts([run.source]),
        *receipt_facts(attempts),
    ]
    return Section("Identity and receipts", [Table("identity", ["Item", "Value"], facts), settings_table(run.config)])


def settings_table(config: Mapping[str, Any]) -> Block:
    """A table of the settings that decide a result, with a row for each group of them."""
    groups: dict[str, list[str]] = {}
    for key, value in flatten(config).items():
        group, _, rest = key.partition(".")
        unused = is_registered(Kind.ALGORITHM, group) and group != config.get("algorithm")
        if not (is_incidental(key) or unused or value is None):
            groups.setdefault(group if rest else "run", []).append(f"{rest or key}={as_typed(value)}")
    return Table("settings", ["Group", "Settings"], [[group, ", ".join(parts)] for group, parts in groups.items()])


def source_facts(sources: Iterable[Mapping[str, Any]]) -> list[list[Cell]]:
    """Table rows for each distinct source, and for each set of libraries."""
    facts: dict[tuple[str, str], None] = {}
    for source in sources:
        commit, changes = source["commit"], " with uncommitted changes" * source["uncommitted_changes"]
        facts["Source", f"hash {source['hash'][:12]}" + (f", commit {commit[:12]}{changes}" if commit else "")] = None
        facts["Versions", ", ".join(f"{name} {version}" for name, version in source["versions"].items())] = None
    return [list(fact) for fact in sorted(facts)]


def receipt_facts(attempts: Sequence[Mapping[str, Any]]) -> list[list[Cell]]:
    """Table rows for the time, memory and devices of all attempts, failed ones too."""
    if not attempts:
        return []
    wall, cpu, memory = (
        [a.get(n) or 0 for a in attempts] for n in ("wall_seconds", "cpu_seconds", "peak_memory_bytes")
    )
    exits = pd.Series([attempt["exit"] for attempt in attempts]).value_counts()
    return [
        [
            "Attempts",
            ", ".join(f"{n:,} {why}" for why, n in exits.items()) + f"; from {min(a['start'] for a in attempts)}",
        ],
        ["Time", f"{sum(wall):,.1f} s wall, {sum(cpu):,.1f} s CPU"],
        ["Peak memory", f"{max(memory) / 1e6:,.0f} MB"],
        ["Device", ", ".join(sorted({str(attempt["device"]) for attempt in attempts}))],
    ]


def _quoted(argument: str) -> str:
    """Hydra's own single quotes read better inside double ones, where nothing else in them is special."""
    return f'"{argument}"' if "'" in argument and not set(argument) & set('"$`\\!') else shlex.quote(argument)


def _finite(*values: float | None) -> bool:
    return all(value is not None and math.isfinite(value) for value in values)
