"""From a study's records, and nothing else, to its summary: each estimate, and whether it meets its declared bounds.

Its `metrics` are named `ENDPOINT/ARM` and `gain/CONTRAST/BASELINE`. Every figure is there again under `endpoints`,
`contrasts`, `targets` and `curves`, with `per_seed` and `met`, and `gates` says what each one `missed`. A tie meets
`at_least` and not `above`. A figure that lacks a seed is left out, and a gate on it is undecided.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tensegra.analysis.contrasts import Estimand, Estimate, Sample, estimate, examples_behind, terms_of
from tensegra.errors import InputError
from tensegra.runs.files import json_hash
from tensegra.runs.released import stored_kinds

from .pairing import Pairing
from .protocol import Contrast, Gate, Protocol, Target
from .records import StudyRecords, row_name

Cell = tuple[str, str, str]
"""A split, a metric and an arm."""
Rows = Callable[[str], np.ndarray]
"""From the name of a row to its `[seed, episode]` figures."""
Entry = Mapping[str, Any]


def summarise(records: StudyRecords) -> dict[str, Any]:
    """The content of `summary.json`. A figure that lacks any seed is null, and a gate on it is undecided."""
    protocol = records.protocol
    pairing = Pairing.of(protocol, records.jobs)
    cells, notes = _estimands(records, protocol)
    figure_of = cache(partial(_figure, cells))
    pending = {(job["split"], job["arm"]) for job in records.jobs if not job["finished"]}

    endpoints = {
        name: e.model_dump()
        | {"arms": {arm: figure_of(e.split, e.metric, e.minus, arm) for arm in protocol.arms_of(e.split)}}
        for name, e in protocol.endpoints.items()
    }
    contrasts = {}
    for name, contrast in protocol.contrasts.items():
        judged = protocol.endpoints[contrast.endpoint]
        split = judged.split
        for baseline in contrast.baseline:
            arms = (contrast.arm, baseline) if protocol.direction(name) == "higher" else (baseline, contrast.arm)
            gain = figure_of(split, judged.metric, judged.minus, *arms)
            contrasts[f"{name}/{baseline}"] = contrast.model_dump() | {
                "baseline": baseline,
                "gain": gain,
                "met": None if pending & {(split, contrast.arm), (split, baseline)} else judge_contrast(contrast, gain),
                "pairing": pairing.between(contrast.arm, baseline, split),
            }
    targets = {}
    for name, target in protocol.targets.items():
        endpoint = endpoints[target.endpoint]
        figure, decided = endpoint["arms"][target.arm], (endpoint["split"], target.arm) not in pending
        met = judge_target(target, figure) if decided else None
        targets[name] = target.model_dump() | {"figure": figure, "met": met}
    gates = {name: judge_gate(gate, contrasts, targets) for name, gate in protocol.gates.items()}
    curves = {
        name: {"x": curve.x, "metric": curve.metric}
        | {
            "lines": {
                label: [
                    {"x": x, "arm": arm, "split": on, "figure": figure_of(on, curve.metric, None, arm)}
                    for x, (arm, on) in sorted(line.items())
                ]
                for label, line in curve.lines.items()
            }
        }
        for name, curve in protocol.curves.items()
    }

    named = {f"{name}/{arm}": figure for name, entry in endpoints.items() for arm, figure in entry["arms"].items()}
    named |= {f"gain/{name}": contrast["gain"] for name, contrast in contrasts.items()}
    sources = list({json_hash(job["source"]): job["source"] for job in records.jobs if job["finished"]}.values())
    if len({source["hash"] for source in sources}) > 1:
        notes.append("The jobs were not all run by the same source code.")
    if thin := [name for name, figure in named.items() if figure and not is_replicated(figure)]:
        notes.append(
            f"{len(thin):,} figures, such as {thin[0]}, rest on one seed or on one example. "
            "Their intervals say nothing of how those vary, so they meet no bound."
        )
    return {
        "metrics": {name: {k: f[k] for k in ("mean", "low", "high", "n")} for name, f in named.items() if f},
        "study": records.name,
        "question": protocol.question,
        "finished": not records.unfinished,
        "unfinished": records.unfinished,
        "protocol_hash": json_hash(records.frozen),
        "seeds": list(protocol.seeds),
        "evaluation_seed": protocol.evaluation_seed,
        "evaluation_seeds": {split: protocol.seed_of(split) for split in protocol.splits},
        "endpoints": endpoints,
        "contrasts": contrasts,
        "targets": targets,
        "gates": gates,
        "curves": curves,
        "contracts": {job["arm"]: job["contract"] for job in reversed(records.jobs) if job["finished"]},
        "pairing": pairing.by_seed(),
        "env_differs_in": pairing.by_split(),
        "sources": sources,
        "jobs": len(records.jobs),
        "cpu_seconds": round(sum(r.get("cpu_seconds") or 0 for job in records.jobs for r in job["receipts"]), 1),
        "notes": notes,
    }


def _figure(cells: Mapping[Cell, Estimand], split: str, metric: str, minus: str | None, *arms: str) -> Entry | None:
    """One arm's estimate, or the first arm's less the second's. None if any part of it is missing."""
    metrics = [name for name in (metric, minus) if name]
    if not all((split, name, arm) in cells for name in metrics for arm in arms):
        return None
    estimand = _difference(*(_difference(*(cells[split, name, arm] for name in metrics)) for arm in arms))
    (found,) = estimate([estimand])
    return None if math.isnan(found.mean) else _plain(found, examples_behind(estimand))


def _difference(first: Estimand, second: Estimand | None = None) -> Estimand:
    return first if second is None else (first, second)


def _plain(found: Estimate, examples: int) -> Entry:
    """Rounded, so that neither a gate nor the file turns on the order in which a machine adds."""
    scale = max(abs(value) for value in (found.low, found.high, *found.per_seed) if not math.isnan(value))

    def rounded(value: float) -> Any:
        return None if math.isnan(value) else round(value, 9 - math.floor(math.log10(scale or 1))) + 0.0

    mean, low, high, *per_seed = map(rounded, (found.mean, found.low, found.high, *found.per_seed))
    return {"mean": mean, "low": low, "high": high, "n": examples, "per_seed": per_seed}


def _estimands(records: StudyRecords, protocol: Protocol) -> tuple[dict[Cell, Estimand], list[str]]:
    """The estimand of each cell that has every seed, and a note on each that a finished job fails to give."""
    jobs: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for job in records.jobs:
        jobs.setdefault((job["split"], job["arm"]), []).append(job)
    found: dict[Cell, Estimand] = {}
    gaps: dict[str, list[str]] = {}
    for (split, arm), metrics in protocol.reported().items():
        rows = partial(_rows, records, protocol.seeds, split, arm)
        for metric in metrics if all(job["finished"] for job in jobs[split, arm]) else ():
            try:
                if protocol.splits[split].audit:
                    estimand, pooled = _audited(rows, [job["figures"].get(metric) for job in jobs[split, arm]])
                else:
                    counter = stored_kinds(jobs[split, arm][0]).pooled.get(metric, "")
                    pooled = (split, counter, arm, protocol.seeds[0]) in records.episodes
                    estimand = Sample.of(rows(metric), rows(counter) if pooled else None)
                if not all(sample.weights.any() for _, sample in terms_of(estimand)):
                    raise InputError("it applied to no episode")
            except InputError as error:
                gaps.setdefault(f"{metric} on {split}: {error}", []).append(arm)
                continue
            if not pooled and not all(sample.weights.all() for _, sample in terms_of(estimand)):
                gaps.setdefault(f"{metric} on {split}: episodes with no figure are left out", []).append(arm)
            found[split, metric, arm] = estimand
    return found, [f"{gap} ({', '.join(arms)})." for gap, arms in gaps.items()]


def _rows(records: StudyRecords, seeds: Sequence[int], split: str, arm: str, name: str) -> np.ndarray:
    if any((split, name, arm, seed) not in records.episodes for seed in seeds):
        raise InputError("the evaluation reports no such metric")
    return np.stack([records.episodes[split, name, arm, seed] for seed in seeds])


def _audited(rows: Rows, definitions: Sequence[Mapping[str, Any] | None]) -> tuple[Estimand, bool]:
    """What each seed's audit declared, and whether that is pooled."""
    first, *others = definitions
    if first is None or None in others:
        raise InputError("the audit reports no such figure or column")
    if any(other != first for other in others):
        raise InputError("the audit does not define it alike in every seed")
    of, less = first["of"], first["less"]
    if less is None:
        return _column(rows, of), of["per"] is not None
    if of["per"] is None and less["per"] is None:
        first_rows, less_rows = rows(row_name(of)), rows(row_name(less))
        both = ~np.isnan(first_rows) & ~np.isnan(less_rows)
        return (Sample.of(first_rows, both), Sample.of(less_rows, both)), False
    return (_column(rows, of), _column(rows, less)), True


def _column(rows: Rows, column: Mapping[str, Any]) -> Sample:
    if column["per"] is None:
        return Sample.of(rows(row_name(column)))
    per = np.where((counts := rows(row_name(column, "per"))) > 0, counts, np.nan)
    return Sample.of(rows(row_name(column)) / per, per)


def judge_contrast(contrast: Contrast, gain: Entry | None) -> bool | None:
    """Whether a contrast's gain meets its bounds, or None if it has none."""
    if not contrast.bounded:
        return None
    if gain is None:
        return False
    if contrast.judged_on == "estimate":
        return _clears(contrast, gain["mean"])
    return is_replicated(gain) and _clears(contrast, gain["low"])


def is_replicated(figure: Entry) -> bool:
    """Whether a figure has the two seeds and the two examples without which no interval keeps its coverage."""
    return bool(figure["n"] > 1 and sum(value is not None for value in figure["per_seed"]) > 1)


def judge_target(target: Target, figure: Entry | None) -> bool:
    """Whether a target's bounds hold in every seed."""
    return figure is not None and all(
        value is not None
        and (target.at_least is None or value >= target.at_least)
        and (target.at_most is None or value <= target.at_most)
        for value in figure["per_seed"]
    )


def judge_gate(gate: Gate, contrasts: Mapping[str, Entry], targets: Mapping[str, Entry]) -> dict[str, Any]:
    """A gate's entry in the summary, from those of the targets and of the contrasts, named `CONTRAST/BASELINE`."""
    parts = {name: entry for name, entry in contrasts.items() if name.partition("/")[0] in gate.contrasts}
    parts |= {name: targets[name] for name in gate.targets}
    verdicts = [entry["met"] for entry in parts.values()]
    return gate.model_dump(mode="json") | {
        "met": None if None in verdicts else all(verdicts),
        "missed": [name for name, entry in parts.items() if entry["met"] is False],
    }


def _clears(contrast: Contrast, value: float) -> bool:
    return (contrast.at_least is None or value >= contrast.at_least) and (
        contrast.above is None or value > contrast.above
    )
