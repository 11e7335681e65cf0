"""What crosses a site as `[batch, row, ...]`: its rows that are not padding, its heads, and a record of one batch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from tensegra import InputError
from tensegra.rollout import Moment, Tap, Task, inner_sites, sites_of, values
from tensegra.rollout.sites import unknown_site
from tensegra.runs import Subject

PATTERN = "pattern"
_OF_A_LAYER = ("head_output", "relation_bias")

Rows = Float[Tensor, "batch row ..."]


@dataclass(frozen=True)
class Channel:
    """One head or one relation of a `Tap`."""

    site: str
    kind: str
    label: str
    place: int

    @property
    def layer(self) -> str:
        """The attention layer, or else the site itself."""
        layer, _, last = self.site.rpartition(".")
        return layer if layer and last in _OF_A_LAYER else self.site

    @property
    def name(self) -> str:
        """Such as `attention.head.first`."""
        return f"{self.layer}.{self.kind}.{self.label}"


def outer_sites(subject: Subject, wanted: Iterable[str] = ()) -> tuple[str, ...]:
    """The sites between the contracts; a task has none. Refuse any `wanted` that is neither one nor a submodule."""
    outer = () if isinstance(subject.env, Task) else sites_of(subject.env, subject.agent)
    inner = inner_sites(subject.agent)
    if unknown := [site for site in wanted if site not in outer and site not in inner]:
        raise unknown_site(unknown[0], outer, inner)
    return outer


def taps_of(agent: object) -> dict[str, Tap]:
    """Each `Tap` inside an agent or a predictor, by its site."""
    return {site: module for site, module in inner_sites(agent).items() if isinstance(module, Tap)}


def channels(site: str, tap: Tap | None) -> list[Channel]:
    """The heads or the relations of a site, if it has any."""
    if tap is None or tap.kind is None:
        return []
    return [Channel(site, tap.kind, label, place) for place, label in enumerate(tap.names)]


def is_pattern(site: str) -> bool:
    return site.rpartition(".")[2] == PATTERN


def is_pairwise(site: str, tap: Tap) -> bool:
    """Whether its last axis runs over the rows that are read."""
    return tap.kind == "relation" or is_pattern(site)


def rows_of(value: Any, moment: Moment) -> tuple[Rows, Callable[[Rows], Any]]:
    """A value's first tensor of floats, and a function that gives the value with another in its place.

    Of `Returns` that is the content, and of an `Observation` the features. One with no row axis is given a single row.
    """
    leaves = list(values.named(value).values())
    place = next((i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.is_floating_point()), None)
    if place is None or leaves[place].shape[:1] != moment.live.shape:
        found = values.describe(value if place is None else leaves[place])
        raise InputError(f"expected floats that lead with the batch axis of {len(moment.live)}, got {found}")
    tensor, names = leaves[place], moment.tap.names if moment.tap else ()
    if names and tensor.shape[2:3] != (len(names),):
        raise InputError(f"expected its {len(names)} names on axis 2, got {values.describe(tensor)}")

    def put(rows: Rows) -> Any:
        return values.rebuilt(value, [*leaves[:place], rows.reshape(tensor.shape), *leaves[place + 1 :]])

    return (tensor if tensor.ndim > 2 else tensor.reshape(len(tensor), 1, -1)), put


def real_rows(rows: Rows, moment: Moment) -> Bool[Tensor, "batch row"]:
    """Those of live episodes that are not padding."""
    real = moment.live[:, None].expand(rows.shape[:2])
    if moment.present is not None and moment.present.shape == real.shape:
        real = real & moment.present
    return real.to(rows.device)


def spread(mask: Tensor, like: Tensor) -> Tensor:
    """Something over the leading axes of a tensor, shaped to broadcast over the rest."""
    return mask.view(*mask.shape, *[1] * (like.ndim - mask.ndim))


def padded(values: Tensor, *sizes: int, fill: float = 0) -> Tensor:
    """Cut or filled to these sizes on the axes after the batch's. A graph may gain rows during an episode."""
    shape = (len(values), *sizes, *values.shape[1 + len(sizes) :])
    if values.shape == shape:
        return values
    shared = tuple(slice(min(pair)) for pair in zip(values.shape, shape, strict=True))
    result = values.new_full(shape, fill)
    result[shared] = values[shared]
    return result


class Activations:
    """An intervention that keeps what crosses one site in one batch, by microstep and call.

    Unlike a `Recording`, it can be laid over a run whose graphs have grown in another way.
    """

    def __init__(self) -> None:
        self.frames: dict[tuple[int, int], tuple[Rows, Bool[Tensor, "batch row"]]] = {}

    def __call__(self, value: Any, moment: Moment) -> Any:
        rows, _ = rows_of(value, moment)
        self.frames[moment.microstep, moment.call] = rows.detach().clone(), real_rows(rows, moment)
        return value

    def over(self, rows: Rows, moment: Moment) -> Rows:
        """What was kept at this moment, in the rows that are real in both runs. The others stay as they are."""
        if (frame := self.frames.get((moment.microstep, moment.call))) is None:
            return rows
        both = padded(frame[1], rows.shape[1]) & real_rows(rows, moment)
        return torch.where(spread(both, rows), padded(frame[0], *rows.shape[1:]), rows)
