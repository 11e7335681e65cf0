"""A study's answer in words: what it found, in the order in which its protocol asked, and then how that was judged."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensegra.analysis.reports.document import Tone

from .summary import is_replicated
from .tables import Summary, bounds_text

Entry = Mapping[str, Any]
_MOST_FINDINGS, _MOST_NAMED = 6, 4
_SIDES = (
    "beats",
    "is behind",
    "is not clearly better or worse than",
    "has too few seeds or examples to be ranked against",
    "has no figure against",
)


def answer(summary: Summary) -> tuple[str, list[str], Tone]:
    """The first finding and the count of criteria that are met; the further findings; and the colour of it all."""
    if not summary["finished"]:
        verdict = f"Unfinished: {len(summary['unfinished']):,} of {summary['jobs']:,} jobs have no result."
        return verdict, ["A figure that lacks any seed is left out, and a gate on it is undecided."], Tone.UNFINISHED
    (first, judged), *others = _findings(summary)
    reasons = [judged] * bool(judged) + [" ".join(filter(None, pair)) for pair in others[: _MOST_FINDINGS - 1]]
    if (unsaid := len(others) + 1 - _MOST_FINDINGS) > 0:
        reasons.append(f"The tables have {unsaid} more.")
    verdicts = [e["met"] for kind in ("contrasts", "targets") for e in summary[kind].values() if e["met"] is not None]
    if not verdicts:
        return first, [*reasons, "The study declared no criterion, so it only measures."], Tone.NEUTRAL
    met, gates = sum(verdicts), [gate["met"] for gate in summary["gates"].values()] or verdicts
    share = "all" if met == len(verdicts) else met or "none"
    tally = f"The study meets {share} of the {len(verdicts)} criteria that it declared beforehand."
    if len(verdicts) == 1:
        tally = f"The study {'meets' if met else 'misses'} the criterion that it declared beforehand."
    return f"{first} {tally}", reasons, Tone.GOOD if all(gates) else Tone.MIXED if any(gates) else Tone.BAD


def measured(endpoint: Entry) -> str:
    """What an endpoint measures, such as `success on chains`."""
    return f"{_metric(endpoint)} on {endpoint['split']}"


def _metric(endpoint: Entry) -> str:
    return " less ".join(filter(None, (endpoint["metric"], endpoint["minus"])))


def _findings(summary: Summary) -> Iterator[tuple[str, str]]:
    """Each finding and its judgement. A gate is shown by its first part, or by the first that it missed."""
    contrasts: dict[str, list[Entry]] = {}
    for name, entry in summary["contrasts"].items():
        contrasts.setdefault(name.partition("/")[0], []).append(entry)
    claims = {("contrasts", name): entries for name, entries in contrasts.items()}
    claims |= {("targets", name): [target] for name, target in summary["targets"].items()}
    gated = set()
    for name, gate in summary["gates"].items():
        gated.update(keys := [(kind, part) for kind in ("contrasts", "targets") for part in gate[kind]])
        verdicts = [entry["met"] for key in keys for entry in claims[key]]
        shown = claims[min(keys, key=lambda key: all(entry["met"] for entry in claims[key]))]
        count = f", with {sum(verdicts)} of its {len(verdicts)} criteria" * (len(verdicts) > 1)
        yield _found(summary, shown), f"{_judged(shown)} The gate {name} is {'not ' * (not gate['met'])}met{count}."
    for entries in (entries for key, entries in claims.items() if key not in gated):
        yield _found(summary, entries), _judged(entries)
    for endpoint in () if claims else summary["endpoints"].values():
        levels = [f"{_figure(figure)} for {arm}" for arm, figure in endpoint["arms"].items()]
        yield f"On the split {endpoint['split']}, {_metric(endpoint)} is {_listed(levels)}.", ""


def _found(summary: Summary, entries: Sequence[Entry]) -> str:
    """One target, or one contrast against each of its baselines."""
    first = entries[0]
    endpoint, arm = summary["endpoints"][first["endpoint"]], first["arm"]
    if "figure" in first:
        return f"On the split {endpoint['split']}, {_metric(endpoint)} is {_figure(first['figure'])} for {arm}."
    clauses: list[str] = []
    for side in _SIDES:
        if not (alike := [entry for entry in entries if _side(entry["gain"]) == side]):
            continue
        means = sorted(entry["gain"]["mean"] for entry in alike if entry["gain"])
        size = f", with a gain of {_figure(alike[0]['gain'])}" if means else ""
        if len(means) > 1:
            size = f", with gains of {' to '.join(dict.fromkeys(f'{mean:.3g}' for mean in (means[0], means[-1])))}"
        what = "" if clauses else f" in {_metric(endpoint)}"
        clauses.append(f"{side} {_listed([entry['baseline'] for entry in alike])}{what}{size}")
    return f"On the split {endpoint['split']}, {arm} {'. It '.join(clauses)}."


def _side(gain: Entry | None) -> str:
    ahead, behind, unclear, unreplicated, unknown = _SIDES
    if gain is None or not is_replicated(gain):
        return unreplicated if gain else unknown
    return ahead if gain["low"] > 0 else behind if gain["high"] < 0 else unclear


def _judged(entries: Sequence[Entry]) -> str:
    first, met = entries[0], sum(bool(entry["met"]) for entry in entries)
    if first["met"] is None:
        return ""
    subject = {None: "every seed", "estimate": "the mean gain", "interval": "the gain's whole interval"}
    outcome = "is met" if met == len(entries) else f"is met for {met} of {len(entries)}" if met else "is not met"
    return f"The criterion that {subject[first.get('judged_on')]} be {bounds_text(first)} {outcome}."


def _figure(figure: Entry | None) -> str:
    if figure is None:
        return "unknown"
    return f"{figure['mean']:.4g} (95% interval {figure['low']:.4g} to {figure['high']:.4g}; n = {figure['n']:,})"


def _listed(names: Sequence[str]) -> str:
    *leading, last = names if len(names) <= _MOST_NAMED else [*names[:2], f"{len(names) - 2} others"]
    return f"{', '.join(leading)} and {last}" if leading else last
