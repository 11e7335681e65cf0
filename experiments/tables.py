"""A study's summary as tables: for its report, for a Markdown page that reads as well in a terminal, and as CSV."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tensegra.analysis.reports.document import Block
from tensegra.analysis.tables import Table, markdown_text

Summary = Mapping[str, Any]
FigureEntry = Mapping[str, Any] | None
_BOUNDS = ("at_least", "above", "at_most")
_COLUMNS = 4
"""Endpoints side by side in one table."""


def markdown(summary: Summary) -> str:
    """The text of `table.md`: the verdicts first, then the endpoints, then what the arms share."""
    blocks = [f"# {markdown_text(summary['study'])}", markdown_text(summary["question"])]
    if not summary["finished"]:
        blocks.append(
            f"**Unfinished: {len(summary['unfinished']):,} of {summary['jobs']:,} jobs have no result.** "
            "A figure that lacks any seed is left out."
        )
    blocks.append(basis_text(summary))
    for title, section in sections(summary).items():
        blocks.append(f"## {title}")
        for block in section:
            if isinstance(block, list):
                blocks.append("\n".join(f"- {markdown_text(line)}" for line in block))
            else:
                blocks.append(block.markdown() if isinstance(block, Table) else markdown_text(str(block)))
    return "\n\n".join(blocks) + "\n"


def basis_text(summary: Summary) -> str:
    """Two sentences on what the figures rest on: the seeds, the jobs, and the kind of interval."""
    return (
        f"Seeds {', '.join(map(str, summary['seeds']))}; {summary['jobs']:,} jobs, {summary['cpu_seconds']:,.0f} CPU "
        f"seconds; protocol {summary['protocol_hash'][:12]}. Intervals are 95%, over seeds and episodes, and n counts "
        "the distinct examples behind a figure, which all seeds share."
    )


def sections(summary: Summary) -> dict[str, list[Block]]:
    """The summary's tables and notes, by the title of their section."""
    found: dict[str, list[Block]] = {}
    if summary["gates"]:
        rows = [[name, _outcome(gate), ", ".join(gate["missed"])] for name, gate in summary["gates"].items()]
        found["Gates"] = [Table("gates", ["Gate", "Verdict", "Missed"], rows)]
    if summary["targets"]:
        rows = [
            [name, target["endpoint"], target["arm"], *_with_n(target["figure"]), judgement(target)]
            for name, target in summary["targets"].items()
        ]
        found["Targets"] = [Table("targets", ["Target", "Endpoint", "Arm", "Per seed", "n", "In every seed"], rows)]
    if summary["contrasts"]:
        header = ["Contrast", "Endpoint", "Arm", "Baseline", "Gain", "Per seed", "Gate", "Paired in"]
        rows = [
            [
                *(name.partition("/")[0], c["endpoint"], c["arm"], c["baseline"]),
                *(interval_text(c["gain"]), _per_seed(c["gain"]), judgement(c), _paired(c["pairing"])),
            ]
            for name, c in summary["contrasts"].items()
        ]
        found["Contrasts"] = ["A gain is positive where the arm is better.", Table("contrasts", header, rows)]
    found["Endpoints"] = list(_endpoint_tables(summary["endpoints"]))
    found["Pairing"] = [list(_pairing(summary))]
    if summary["notes"]:
        found["Notes"] = [summary["notes"]]
    return found


def spreadsheets(summary: Summary) -> dict[str, str]:
    """The CSV files by name. Each row ends with a figure, and its value in each seed."""
    tables: dict[str, tuple[list[str], list[tuple[list[Any], FigureEntry]]]] = {
        "endpoints": (
            ["endpoint", "split", "metric", "minus", "better", "arm"],
            [
                ([name, e["split"], e["metric"], e["minus"], e["better"], arm], figure)
                for name, e in summary["endpoints"].items()
                for arm, figure in e["arms"].items()
            ],
        ),
        "contrasts": (
            ["contrast", *(keys := ["endpoint", "arm", "baseline", "at_least", "above", "judged_on", "met"])],
            [([name.partition("/")[0], *map(c.get, keys)], c["gain"]) for name, c in summary["contrasts"].items()],
        ),
        "targets": (
            ["target", *(keys := ["endpoint", "arm", "at_least", "at_most", "met"])],
            [([name, *map(t.get, keys)], t["figure"]) for name, t in summary["targets"].items()],
        ),
        "curves": (
            ["curve", "metric", "line", "x", "arm", "split"],
            [
                ([name, curve["metric"], label, point["x"], point["arm"], point["split"]], point["figure"])
                for name, curve in summary["curves"].items()
                for label, line in curve["lines"].items()
                for point in line
            ],
        ),
    }
    return {f"{name}.csv": _csv(header, rows, summary["seeds"]) for name, (header, rows) in tables.items() if rows}


def _csv(header: list[str], rows: Iterable[tuple[list[Any], FigureEntry]], seeds: Sequence[int]) -> str:
    columns, lines = ("mean", "low", "high", "n"), []
    for cells, figure in rows:
        known = figure or {"per_seed": [None] * len(seeds)}
        lines.append([*cells, *map(known.get, columns), *known["per_seed"]])
    header = [*header, *columns, *(f"seed{seed}" for seed in seeds)]
    return Table("", header, lines).csv()


def _endpoint_tables(endpoints: Mapping[str, Any]) -> Iterator[Table]:
    by_arms: dict[tuple[str, ...], list[str]] = {}
    for name, endpoint in endpoints.items():
        by_arms.setdefault(tuple(endpoint["arms"]), []).append(name)
    for arms, names in by_arms.items():
        for shown in (names[start : start + _COLUMNS] for start in range(0, len(names), _COLUMNS)):
            header = [name + (" (lower is better)" if endpoints[name]["better"] == "lower" else "") for name in shown]
            rows = [[arm, *(interval_text(endpoints[name]["arms"][arm]) for name in shown)] for arm in arms]
            yield Table("endpoints", ["Arm", *header], rows)


def _pairing(summary: Summary) -> Iterator[str]:
    seeds: dict[str, list[str]] = {}
    for found in summary["pairing"]:
        batches = [
            f"{', '.join(group['arms'])} (updates: {group['updates']:,}, of {group['episodes']:,} episodes)"
            for group in found["batches"]
        ]
        weights = [", ".join(arms) for arms in found["initial_weights"]]
        for what, groups in (("batches", batches), ("initial values of their common parameters", weights)):
            if len(groups) == 1:
                seeds.setdefault(f"all arms that learn share the {what}: {groups[0]}.", []).append(str(found["seed"]))
            elif groups:
                line = f"arms share the {what} only within each of these groups: {'; '.join(groups)}."
                seeds.setdefault(line, []).append(str(found["seed"]))
    for line, held in seeds.items():
        yield f"In seed{'s' * (len(held) > 1)} {', '.join(held)}, {line}"
    usual = summary["evaluation_seed"]
    own = "".join(f", or on {split} of {seed}" for split, seed in summary["evaluation_seeds"].items() if seed != usual)
    yield f"All evaluations of a split play the same episodes of seed {usual}{own}."
    splits: dict[str, list[str]] = {}
    for split, differences in summary["env_differs_in"].items():
        for between, options in differences.items():
            if options:
                splits.setdefault(f"{between.replace('_', ' ')} in {', '.join(options)}", []).append(split)
    for difference, names in splits.items():
        yield f"But on {', '.join(names)} the environment differs {difference}, which may change what an episode holds."


def _paired(pairing: Mapping[str, Any]) -> str:
    equal, common = pairing["equal_parameters"], pairing["common_parameters"]
    shared = ["episodes" + (f" (env differs in {', '.join(o)})" if (o := pairing["env_differs_in"]) else "")]
    if pairing["same_checkpoint"]:
        return f"{shared[0]}, checkpoint"
    shared += ["batches"] if pairing["same_batches"] else []
    shared += ["weights" if equal == common else f"{equal} of {common} weights"] if equal else []
    return ", ".join(shared) if len(shared) > 1 else f"{shared[0]} only"


def judgement(entry: Mapping[str, Any]) -> str:
    """A contrast's or a target's bounds, and whether they are met. Empty if it has none."""
    subject = "estimate " if entry.get("judged_on") == "estimate" else ""
    return f"{subject}{bounds}: {_outcome(entry)}" if (bounds := bounds_text(entry)) else ""


def bounds_text(entry: Mapping[str, Any]) -> str:
    """A contrast's or a target's bounds, such as `at least 0.9`."""
    return " and ".join(f"{name.replace('_', ' ')} {entry[name]:g}" for name in _BOUNDS if entry.get(name) is not None)


def _outcome(entry: Mapping[str, Any]) -> str:
    return {True: "met", False: "NOT MET", None: "undecided"}[entry["met"]]


def interval_text(figure: FigureEntry) -> str:
    """A summary's figure as text, such as `0.5 (0.4 to 0.6; n = 200)`."""
    if not figure:
        return "no figure"
    return f"{figure['mean']:.4g} ({figure['low']:.4g} to {figure['high']:.4g}; n = {figure['n']:,})"


def _with_n(figure: FigureEntry) -> tuple[str, str]:
    return _per_seed(figure), f"{figure['n']:,}" if figure else ""


def _per_seed(figure: FigureEntry) -> str:
    return ", ".join("none" if value is None else f"{value:.4g}" for value in figure["per_seed"]) if figure else ""
