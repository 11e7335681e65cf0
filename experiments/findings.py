"""From a study's records, and nothing else, to its summary."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensegra.analysis.bootstrap import DRAWS, Sample
from tensegra.analysis.contrasts import Estimate, estimate
from tensegra.analysis.intervals import POOLED
from tensegra.errors import InputError

from .pairing import Pairing
from .protocol import Contrast, Protocol, Target, digest
from .records import Records

BOOTSTRAP_SEED = 0
FEW_SEEDS = 10
Figure = dict[str, Any]
Quantity = tuple[str, ...]
"""A split, a metric and an arm; for a difference, then the arm that is subtracted."""


def summarise(records: Records) -> dict[str, Any]:
    """The content of `summary.json`. A figure that lacks any seed is null, and a gate on it is undecided."""
    protocol = records.protocol
    pairing = Pairing.of(protocol, records.jobs)
    samples, notes = _samples(records, protocol)
    figures = _figures(protocol, samples)
    pending = {(job["split"], job["arm"]) for job in records.jobs if not job["finished"]}

    endpoints = {
        name: endpoint.model_dump()
        | {
            "arms": {
                arm: figures.get((endpoint.split, endpoint.metric, arm)) for arm in protocol.arms_of(endpoint.split)
            }
        }
        for name, endpoint in protocol.endpoints.items()
    }
    contrasts = {}
    for name, contrast in protocol.contrasts.items():
        split = protocol.endpoints[contrast.endpoint].split
        for baseline in contrast.baseline:
            gain = figures.get(_gain(protocol, contrast, baseline))
            decided = _gated(contrast) and not pending & {(split, contrast.arm), (split, baseline)}
            contrasts[f"{name}/{baseline}"] = contrast.model_dump() | {
                "baseline": baseline,
                "gain": gain,
                "met": _passes(contrast, gain) if decided else None,
                "pairing": pairing.between(contrast.arm, baseline, split),
            }
    targets = {}
    for name, target in protocol.targets.items():
        endpoint = endpoints[target.endpoint]
        figure, decided = endpoint["arms"][target.arm], (endpoint["split"], target.arm) not in pending
        targets[name] = target.model_dump() | {"figure": figure, "met": _reaches(target, figure) if decided else None}
    curves = {
        name: {"x": curve.x, "metric": curve.metric}
        | {
            "lines": {
                label: [
                    {"x": x, "arm": arm, "split": split, "figure": figures.get((split, curve.metric, arm))}
                    for x, (arm, split) in sorted(line.items())
                ]
                for label, line in curve.lines.items()
            }
        }
        for name, curve in protocol.curves.items()
    }

    named = {f"{name}/{arm}": figure for name, entry in endpoints.items() for arm, figure in entry["arms"].items()}
    named |= {f"gain/{name}": contrast["gain"] for name, contrast in contrasts.items()}
    sources = list({digest(job["source"]): job["source"] for job in records.jobs if job["finished"]}.values())
    if len({source["hash"] for source in sources}) > 1:
        notes.append("The jobs were not all run by the same source code.")
    if len(protocol.seeds) < FEW_SEEDS:
        notes.append(
            f"With fewer than {FEW_SEEDS} seeds, the bootstrap understates how much seeds vary. Where they do, an "
            "interval covers less often than 95%, so read the per-seed figures too."
        )
    return {
        "metrics": {name: {k: f[k] for k in ("mean", "low", "high", "n")} for name, f in named.items() if f},
        "study": records.name,
        "question": protocol.question,
        "finished": not records.unfinished,
        "unfinished": records.unfinished,
        "protocol_hash": digest(records.frozen),
        "seeds": list(protocol.seeds),
        "evaluation_seed": protocol.evaluation_seed,
        "bootstrap": {"draws": DRAWS, "seed": BOOTSTRAP_SEED},
        "endpoints": endpoints,
        "contrasts": contrasts,
        "targets": targets,
        "curves": curves,
        "contracts": {job["arm"]: job["contract"] for job in reversed(records.jobs) if job["finished"]},
        "pairing": pairing.by_seed(),
        "env_differs_in": pairing.by_split(),
        "sources": sources,
        "jobs": len(records.jobs),
        "cpu_seconds": round(sum(r.get("cpu_seconds") or 0 for job in records.jobs for r in job["receipts"]), 1),
        "notes": notes,
    }


def _samples(records: Records, protocol: Protocol) -> tuple[dict[Quantity, Sample], list[str]]:
    """Those that have every seed, and a note on each that is missing for another reason than an unfinished job."""
    pending = {(job["split"], job["arm"]) for job in records.jobs if not job["finished"]}
    samples: dict[Quantity, Sample] = {}
    gaps: dict[str, list[str]] = {}
    for (split, arm), metrics in protocol.reported().items():
        for metric in () if (split, arm) in pending else metrics:
            values, counts = (
                [records.episodes.get((split, name, arm, seed)) for seed in protocol.seeds]
                for name in (metric, POOLED.get(metric, ""))
            )
            try:
                sample = Sample.of(_stacked(values), _stacked(counts) if counts[0] is not None else None)
            except InputError as error:
                gaps.setdefault(f"{metric} on {split}: {error}", []).append(arm)
                continue
            if not sample.weights.any():
                gaps.setdefault(f"{metric} on {split}: it applied to no episode", []).append(arm)
                continue
            if metric not in POOLED and not sample.weights.all():
                gaps.setdefault(f"{metric} on {split}: episodes with no figure are left out", []).append(arm)
            samples[split, metric, arm] = sample
    return samples, [f"{gap} ({', '.join(arms)})." for gap, arms in gaps.items()]


def _stacked(rows: list[Any]) -> np.ndarray:
    if any(row is None for row in rows):
        raise InputError("the evaluation reports no such metric")
    return np.stack(rows)


def _figures(protocol: Protocol, samples: Mapping[Quantity, Sample]) -> dict[Quantity, Figure]:
    wanted: dict[Quantity, Sample | tuple[Sample, Sample]] = dict(samples)
    for contrast in protocol.contrasts.values():
        for split, metric, *arms in (_gain(protocol, contrast, baseline) for baseline in contrast.baseline):
            first, second = (samples.get((split, metric, arm)) for arm in arms)
            if first and second:
                wanted[split, metric, *arms] = first, second
    figures: dict[Quantity, Figure] = {}
    for split in protocol.splits:
        names = [name for name in wanted if name[0] == split]
        estimates = estimate([wanted[name] for name in names], seed=BOOTSTRAP_SEED)
        figures |= {
            name: _plain(found) for name, found in zip(names, estimates, strict=True) if not math.isnan(found.mean)
        }
    return figures


def _gain(protocol: Protocol, contrast: Contrast, baseline: str) -> Quantity:
    endpoint = protocol.endpoints[contrast.endpoint]
    arms = (contrast.arm, baseline) if endpoint.better == "higher" else (baseline, contrast.arm)
    return endpoint.split, endpoint.metric, *arms


def _plain(found: Estimate) -> Figure:
    """Rounded, so that neither a gate nor the file turns on the order in which a machine adds."""
    scale = max(abs(value) for value in (found.low, found.high, *found.per_seed) if not math.isnan(value))
    mean, low, high, *per_seed = (
        None if math.isnan(value) else round(value, 9 - math.floor(math.log10(scale or 1))) + 0.0
        for value in (found.mean, found.low, found.high, *found.per_seed)
    )
    return {"mean": mean, "low": low, "high": high, "n": found.n, "per_seed": per_seed}


def _gated(contrast: Contrast) -> bool:
    return contrast.at_least is not None or contrast.above is not None


def _passes(contrast: Contrast, gain: Figure | None) -> bool:
    return (
        gain is not None
        and (contrast.at_least is None or gain["low"] >= contrast.at_least)
        and (contrast.above is None or gain["low"] > contrast.above)
    )


def _reaches(target: Target, figure: Figure | None) -> bool:
    return figure is not None and all(
        value is not None
        and (target.at_least is None or value >= target.at_least)
        and (target.at_most is None or value <= target.at_most)
        for value in figure["per_seed"]
    )
