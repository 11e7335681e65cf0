"""What the audits that compare conditions share: their figures, and the words for them."""

from collections.abc import Mapping

from torch import Tensor

from tensegra.analysis import Column, Figure, Interval

INTACT = "intact"
_ENDPOINTS = ("success", "recall", "utility")


def endpoints(metrics: Mapping[str, Tensor]) -> list[str]:
    """The outcomes that these episodes have, the chief one first. The loop always gives `utility`."""
    return [name for name in _ENDPOINTS if name in metrics and not metrics[name].isnan().all()]


def compare(records: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Figure]:
    """Each endpoint under each condition, and each condition's paired effect on the chief endpoint."""
    chief, *_ = names = endpoints(records[INTACT])
    figures = {
        f"{name}/{condition}": Figure(Column(condition, name), meaning=f"Mean {name} under {condition}")
        for name in names
        for condition in records
    }
    for condition in records:
        if condition != INTACT:
            meaning = f"The change in {chief} under {condition}, paired by episode"
            figures[f"effect/{condition}"] = Figure(Column(condition, chief), Column(INTACT, chief), meaning)
    return figures


def moved(metrics: Mapping[str, Interval | None], sign: int, prefix: str = "effect/") -> dict[str, float]:
    """The conditions whose effect has this sign throughout its interval, the largest first."""
    clear = {
        name.removeprefix(prefix): effect.mean
        for name, effect in metrics.items()
        if name.startswith(prefix) and effect is not None and min(sign * effect.low, sign * effect.high) > 0
    }
    return dict(sorted(clear.items(), key=lambda pair: -abs(pair[1])))


def listed(effects: Mapping[str, float]) -> str:
    """Such as `drop (-0.5), shuffle (-0.25)`."""
    return ", ".join(f"{condition} ({effect:+.3g})" for condition, effect in effects.items())
