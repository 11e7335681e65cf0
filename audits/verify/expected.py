"""All that a study should report, from its protocol and raw records alone."""

from collections.abc import Iterable
from typing import Any

from . import released
from .estimates import Terms, estimates
from .records import StudyRecords
from .schemas import Contrast, Endpoint, Gate, Target
from .verification import Fields

Sections = dict[str, dict[str, Fields]]
"""For `endpoints`, `contrasts`, `targets`, `gates` and `curves`, the fields of each figure by its name."""
Key = tuple[str, str, str | None, tuple[str, ...]]
"""A split; a metric, and any to subtract; an arm, and any to subtract."""


def point_name(curve: str, line: str, x: float) -> str:
    return f"curve/{curve}/{line}/{x:.15g}"


def recompute(records: StudyRecords, *, bootstrap: bool) -> Sections:
    """Every figure and verdict, by the present rule or the `bootstrap`. An arm that lacks a seed has null ones."""
    protocol = records.protocol
    wanted: dict[str, dict[str, tuple[Key, Fields]]] = {"endpoints": {}, "contrasts": {}, "targets": {}, "curves": {}}
    for name, endpoint in protocol.endpoints.items():
        for arm in protocol.arms_of(endpoint.split):
            wanted["endpoints"][f"{name}/{arm}"] = _key(endpoint, arm), dict(endpoint)
    for name, contrast in protocol.contrasts.items():
        endpoint = protocol.endpoints[contrast.endpoint]
        for baseline in contrast.baseline:
            arms = (contrast.arm, baseline) if endpoint.better == "higher" else (baseline, contrast.arm)
            declared = dict(contrast) | {"baseline": baseline}
            wanted["contrasts"][f"gain/{name}/{baseline}"] = _key(endpoint, *arms), declared
    for name, target in protocol.targets.items():
        wanted["targets"][f"target/{name}"] = _key(protocol.endpoints[target.endpoint], target.arm), dict(target)
    for name, curve in protocol.curves.items():
        for label, line in curve.lines.items():
            for x, (arm, split) in line.items():
                declared = {"metric": curve.metric, "arm": arm, "split": split}
                wanted["curves"][point_name(name, label, x)] = (split, curve.metric, None, (arm,)), declared

    figures = _figures(
        records, (key for entries in wanted.values() for key, _ in entries.values()), bootstrap=bootstrap
    )
    found: Sections = {}
    for section, entries in wanted.items():
        found[section] = {}
        for name, (key, fields) in entries.items():
            figure, decided = figures[key], not any(records.is_pending(key[0], arm) for arm in key[-1])
            verdict: dict[str, Any] = {}
            if section == "contrasts":
                verdict = _contrast(protocol.contrasts[name.split("/")[1]], figure, protocol.seeds, bootstrap=bootstrap)
            elif section == "targets":
                verdict = {"met": _target(protocol.targets[name.split("/")[1]], figure, protocol.seeds)}
            found[section][name] = {**figure, **fields, **(verdict if decided else dict.fromkeys(verdict))}
    return found | {"gates": {f"gate/{name}": _gate(gate, found) for name, gate in protocol.gates.items()}}


def _key(endpoint: Endpoint, *arms: str) -> Key:
    return endpoint.split, endpoint.metric, endpoint.minus, arms


def _figures(records: StudyRecords, keys: Iterable[Key], *, bootstrap: bool) -> dict[Key, Fields]:
    seeds = records.protocol.seeds
    names = ["mean", *(f"seed{seed}" for seed in seeds), "low", "high", "n", *released.FIELDS * bootstrap]
    rule = released.estimates if bootstrap else estimates
    found: dict[Key, Fields] = dict.fromkeys(keys, dict.fromkeys(names))
    by_size: dict[int, dict[Key, Terms]] = {}
    for key in found:
        split, metric, minus, arms = key
        parts = [
            ((-1) ** (of_arm + of_metric), records.terms(split, name, arm))
            for of_arm, arm in enumerate(arms)
            for of_metric, name in enumerate(filter(None, (metric, minus)))
        ]
        if parts and all(terms for _, terms in parts):
            signed = tuple((outer * sign, ratio) for outer, terms in parts for sign, ratio in terms or ())
            by_size.setdefault(records.protocol.splits[split].episodes, {})[key] = signed
    for group in by_size.values():
        found |= {key: figure for key, figure in zip(group, rule([*group.values()], seeds), strict=True) if figure}
    return found


def _contrast(contrast: Contrast, gain: Fields, seeds: Iterable[int], *, bootstrap: bool) -> dict[str, bool | None]:
    def clears(field: str) -> bool | None:
        if contrast.at_least is None and contrast.above is None:
            return None
        if gain[field] is None:
            return False if gain["mean"] is None else None
        too_low = contrast.at_least is not None and gain[field].value < contrast.at_least
        return not (too_low or (contrast.above is not None and gain[field].value <= contrast.above))

    ends = ("mean", "mean") if contrast.judged_on == "estimate" else ("low", "student_low")
    if bootstrap:
        return dict(zip(("met", "met_student"), map(clears, ends), strict=True))
    met = clears(ends[0])
    if met and contrast.judged_on == "interval":
        met = gain["n"] > 1 and sum(gain[f"seed{seed}"] is not None for seed in seeds) > 1
    return {"met": met}


def _target(target: Target, figure: Fields, seeds: Iterable[int]) -> bool:
    if None in (per_seed := [figure[f"seed{seed}"] for seed in seeds]):
        return False
    least, most = min(near.value for near in per_seed), max(near.value for near in per_seed)
    return (target.at_least is None or least >= target.at_least) and (target.at_most is None or most <= target.at_most)


def _gate(gate: Gate, found: Sections) -> Fields:
    parts = {name.removeprefix("gain/"): c for name, c in found["contrasts"].items()}
    parts = {name: contrast for name, contrast in parts.items() if name.partition("/")[0] in gate.contrasts}
    parts |= {name: found["targets"][f"target/{name}"] for name in gate.targets}
    verdicts = {name: [part.get(name, part["met"]) for part in parts.values()] for name in ("met", "met_student")}
    return {
        **{name: None if None in each else all(each) for name, each in verdicts.items()},
        "missed": [name for name, part in parts.items() if part["met"] is False],
        **dict(gate),
    }
