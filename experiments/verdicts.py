"""Whether a study's figures meet the bounds that its protocol declared. None is undecided."""

from collections.abc import Iterable, Mapping
from typing import Any

from .protocol import Contrast, Gate, Target

Entry = Mapping[str, Any]


def judge_contrast(contrast: Contrast, gain: Entry | None) -> bool | None:
    """None if it has no bound."""
    if not contrast.bounded:
        return None
    if gain is None:
        return False
    if contrast.judged_on == "estimate":
        return _clears(contrast, gain["mean"])
    return is_replicated(gain) and _clears(contrast, gain["low"])


def is_replicated(figure: Entry) -> bool:
    """Whether it has the two seeds and the two examples without which no interval keeps its coverage."""
    return bool(figure["n"] > 1 and sum(value is not None for value in figure["per_seed"]) > 1)


def judge_target(target: Target, figure: Entry | None) -> bool:
    """Whether the bounds hold in every seed."""
    return figure is not None and all(
        value is not None
        and (target.at_least is None or value >= target.at_least)
        and (target.at_most is None or value <= target.at_most)
        for value in figure["per_seed"]
    )


def judge_gate(gate: Gate, contrasts: Mapping[str, Entry], targets: Mapping[str, Entry]) -> dict[str, Any]:
    """From the summary's entries, whose contrasts are named `CONTRAST/BASELINE`."""
    parts = {name: entry for name, entry in contrasts.items() if name.partition("/")[0] in gate.contrasts}
    parts |= {name: targets[name] for name in gate.targets}
    return gate.model_dump(mode="json") | {
        "met": _all(entry["met"] for entry in parts.values()),
        "missed": [name for name, entry in parts.items() if entry["met"] is False],
    }


def _clears(contrast: Contrast, value: float) -> bool:
    return (contrast.at_least is None or value >= contrast.at_least) and (
        contrast.above is None or value > contrast.above
    )


def _all(verdicts: Iterable[bool | None]) -> bool | None:
    given = set(verdicts)
    return None if None in given else False not in given
