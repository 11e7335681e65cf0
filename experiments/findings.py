"""From a study's records, and nothing else, to its summary."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensegra.analysis.contrasts import Estimate, Quantity, estimate, examples_behind

from .pairing import Pairing
from .protocol import Endpoint, Protocol, digest
from .quantities import Cell, quantities
from .records import Records
from .verdicts import is_replicated, judge_contrast, judge_gate, judge_target

Figure = dict[str, Any]


class Wanted(NamedTuple):
    """A figure to report: one arm's, or the first arm's less the second's."""

    split: str
    metric: str
    minus: str | None
    arms: tuple[str, ...]

    @classmethod
    def of(cls, endpoint: Endpoint, *arms: str) -> "Wanted":
        return cls(endpoint.split, endpoint.metric, endpoint.minus, arms)

    @classmethod
    def gain(cls, protocol: Protocol, name: str, baseline: str) -> "Wanted":
        contrast = protocol.contrasts[name]
        arms = (contrast.arm, baseline) if protocol.direction(name) == "higher" else (baseline, contrast.arm)
        return cls.of(protocol.endpoints[contrast.endpoint], *arms)


def summarise(records: Records) -> dict[str, Any]:
    """The content of `summary.json`. A figure that lacks any seed is null, and a gate on it is undecided."""
    protocol = records.protocol
    pairing = Pairing.of(protocol, records.jobs)
    cells, notes = quantities(records, protocol)
    figures = _figures(protocol, cells)
    pending = {(job["split"], job["arm"]) for job in records.jobs if not job["finished"]}

    endpoints = {
        name: endpoint.model_dump()
        | {"arms": {arm: figures.get(Wanted.of(endpoint, arm)) for arm in protocol.arms_of(endpoint.split)}}
        for name, endpoint in protocol.endpoints.items()
    }
    contrasts = {}
    for name, contrast in protocol.contrasts.items():
        split = protocol.endpoints[contrast.endpoint].split
        for baseline in contrast.baseline:
            gain = figures.get(Wanted.gain(protocol, name, baseline))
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
                    {"x": x, "arm": arm, "split": on, "figure": figures.get(Wanted(on, curve.metric, None, (arm,)))}
                    for x, (arm, on) in sorted(line.items())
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
        "protocol_hash": digest(records.frozen),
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


def _figures(protocol: Protocol, cells: Mapping[Cell, Quantity]) -> dict[Wanted, Figure]:
    wanted = [Wanted.of(e, arm) for e in protocol.endpoints.values() for arm in protocol.arms_of(e.split)]
    wanted += [
        Wanted.gain(protocol, name, baseline) for name, c in protocol.contrasts.items() for baseline in c.baseline
    ]
    for curve in protocol.curves.values():
        wanted += [Wanted(on, curve.metric, None, (arm,)) for line in curve.lines.values() for arm, on in line.values()]
    found = {}
    for one in dict.fromkeys(wanted):
        metrics = [metric for metric in (one.metric, one.minus) if metric]
        if all((one.split, metric, arm) in cells for metric in metrics for arm in one.arms):
            sides = [_difference(*(cells[one.split, metric, arm] for metric in metrics)) for arm in one.arms]
            (figure,) = estimate([quantity := _difference(*sides)])
            if not math.isnan(figure.mean):
                found[one] = _plain(figure, examples_behind(quantity))
    return found


def _difference(first: Quantity, second: Quantity | None = None) -> Quantity:
    return first if second is None else (first, second)


def _plain(found: Estimate, examples: int) -> Figure:
    """Rounded, so that neither a gate nor the file turns on the order in which a machine adds."""
    scale = max(abs(value) for value in (found.low, found.high, *found.per_seed) if not math.isnan(value))

    def rounded(value: float) -> Any:
        return None if math.isnan(value) else round(value, 9 - math.floor(math.log10(scale or 1))) + 0.0

    mean, low, high, *per_seed = map(rounded, (found.mean, found.low, found.high, *found.per_seed))
    return {"mean": mean, "low": low, "high": high, "n": examples, "per_seed": per_seed}
