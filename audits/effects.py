"""What the audits share: columns summed by episode, paired figures that compare conditions, and the words for them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.analysis import Column, Figure, Interval, measure
from tensegra.rollout import Episodes, Moment

INTACT, SOURCE = "intact", "source"
MIN_PAIRS = 5
"""With fewer usable pairs of an episode and its source, an audit says so and reports no effect."""
_ENDPOINTS = ("success", "recall", "utility")


def endpoints(metrics: Mapping[str, Tensor]) -> list[str]:
    """The outcomes that these episodes have, the chief one first. The loop always gives `utility`."""
    return [name for name in _ENDPOINTS if name in metrics and not metrics[name].isnan().all()]


def compare(records: Mapping[str, Mapping[str, Tensor]], against: str = INTACT) -> dict[str, Figure]:
    """Each endpoint under each condition, and each other's paired effect on the chief one and on utility."""
    names = endpoints(records[INTACT])
    figures = {
        f"{name}/{condition}": Figure(Column(condition, name), meaning=f"Mean {name} under {condition}")
        for name in names
        for condition in records
    }
    for name, prefix in _effects(records).items():
        for condition in [condition for condition in records if condition not in (INTACT, against)]:
            meaning = f"The change in {name} from {against} to {condition}, paired by episode"
            figures[prefix + condition] = Figure(Column(condition, name), Column(against, name), meaning)
    return figures


def changes(records: Mapping[str, Mapping[str, Tensor]], sign: int) -> str:
    """Such as `success under drop (-0.5; n = 200)`, and then utility, naming each condition once; or nothing."""
    metrics, phrases, named = measure(records, compare(records)), [], set[str]()
    for name, prefix in _effects(records).items():
        effects = {
            condition: size for condition, size in moved(metrics, sign, prefix).items() if condition not in named
        }
        if effects:
            phrases.append(f"{name} under {listed(effects)}")
        named |= set(effects)
    return ", and ".join(phrases)


def baseline(records: Mapping[str, Mapping[str, Tensor]]) -> str:
    """Such as `intact success 0; n = 200`, since an agent that always fails cannot be harmed."""
    chief = endpoints(records[INTACT])[0]
    values = records[INTACT][chief]
    return f"intact {chief} {float(values.nanmean()):.3g}; n = {int((~values.isnan()).sum()):,}"


def too_few(usable: int, episodes: int, reason: str) -> str:
    """The verdict of an audit that has fewer than `MIN_PAIRS`. `reason` says what is wrong with the other pairs."""
    others = f"; in the others, {reason}" if usable < episodes else ""
    return f"Too few usable pairs to measure an effect: {usable} of {episodes:,}, where {MIN_PAIRS} are needed{others}."


def blanked(columns: Mapping[str, Tensor], usable: Bool[Tensor, " episode"]) -> dict[str, Tensor]:
    """The columns with only the usable pairs filled in; with too few of those, none."""
    kept = usable & (usable.sum() >= MIN_PAIRS)
    return {name: column.double().where(kept, torch.nan) for name, column in columns.items()}


def joined(parts: Sequence[Mapping[str, Mapping[str, Tensor]]]) -> dict[str, dict[str, Tensor]]:
    """The records of several batches, one after another."""
    return {
        condition: {name: torch.cat([part[condition][name] for part in parts]) for name in columns}
        for condition, columns in parts[0].items()
    }


def _effects(records: Mapping[str, Mapping[str, Tensor]]) -> dict[str, str]:
    chief = endpoints(records[INTACT])[0]
    return {chief: "effect/"} | ({} if chief == "utility" else {"utility": "utility_effect/"})


def moved(metrics: Mapping[str, Interval | None], sign: int, prefix: str = "effect/") -> dict[str, Interval]:
    """The conditions whose interval has this sign throughout, the largest first. One episode shows nothing."""
    clear = {
        name.removeprefix(prefix): effect
        for name, effect in metrics.items()
        if name.startswith(prefix)
        and effect is not None
        and effect.n > 1
        and min(sign * effect.low, sign * effect.high) > 0
    }
    return dict(sorted(clear.items(), key=lambda pair: -abs(pair[1].mean)))


def listed(effects: Mapping[str, Interval]) -> str:
    """Such as `drop (-0.5; n = 200), shuffle (-0.25; n = 200)`."""
    return ", ".join(f"{condition} ({effect.mean:+.3g}; n = {effect.n:,})" for condition, effect in effects.items())


class EpisodeSums:
    """Columns of sums over each episode's microsteps, filled in as the loop plays, in whatever batches it does."""

    def __init__(self, episodes: Episodes) -> None:
        self._sorted, self._order = episodes.index.sort()
        self.columns: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(episodes), dtype=torch.double))

    def rows(self, moment: Moment) -> Int64[Tensor, " batch"]:
        """Where this batch's episodes are in each column."""
        return self._order[torch.searchsorted(self._sorted, moment.episodes.index)]

    def add(self, moment: Moment, **counts: Tensor) -> None:
        """Add to the live episodes' columns."""
        rows = self.rows(moment)
        for name, count in counts.items():
            self.columns[name][rows] += count * moment.live
