"""`at`: limit an intervention to chosen microsteps, episodes, rows, heads or directions."""

import reprlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from operator import index
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.errors import InputError
from tensegra.rollout import values
from tensegra.rollout.sites import Intervention, Moment

Numbers = int | Iterable[int]
Names = int | str | Iterable[int | str]
RowMask = Callable[[Moment], Bool[Tensor, "batch row"]]


def at(
    intervention: Intervention,
    *,
    microsteps: Numbers | None = None,
    episodes: Numbers | None = None,
    where: Callable[[Moment], Bool[Tensor, " batch"]] | None = None,
    calls: Numbers | None = None,
    rows: Numbers | RowMask | None = None,
    heads: Names | None = None,
    relations: Names | None = None,
    subspace: Float[Tensor, "*rank width"] | None = None,
) -> Intervention:
    """Limit an intervention to some microsteps, episodes, rows, heads or directions. None sets no limit.

    It is still handed the whole value, with `moment.live` narrowed to the chosen episodes. Of what it changes, only
    what lies within the limits is kept.

    Args:
        microsteps, episodes: Their numbers.
        where: Gives a mask over the batch.
        calls: Of a site that is passed several times in a microstep, as `Moment.call` counts them.
        rows: Places along axis 1, such as candidates or tokens; or a function that gives a mask over them.
        heads, relations: At a `Tap` that has them, their names or numbers.
        subspace: Directions of the last axis, or of all those after the rows, flattened. They need not be orthonormal,
            and gradients reach them.
    """
    steps, indices = _numbers("microsteps", microsteps), _numbers("episodes", episodes)
    passes, places = _numbers("calls", calls), rows if callable(rows) else _numbers("rows", rows)
    limits = {"microsteps": steps, "episodes": indices, "where": where, "calls": passes, "rows": places}
    given = ", ".join(f"{name}={'...' if callable(x) else shown(x)}" for name, x in limits.items() if x is not None)
    failure = f"no episode that was played met at({given})"
    channels = {kind: _names(kind, x) for kind, x in (("head", heads), ("relation", relations)) if x is not None}
    if subspace is not None and not (torch.is_tensor(subspace) and subspace.ndim in (1, 2) and subspace.numel()):
        raise InputError(f"subspace must be a tensor [width] or [rank, width], got {values.describe(subspace)}")

    def limited(value: Any, moment: Moment) -> Any:
        moment.note(failure, False)
        if (steps is not None and moment.microstep not in steps) or (passes is not None and moment.call not in passes):
            return value
        moment = moment.on_host()
        chosen = moment.live
        if indices is not None:
            chosen = chosen & torch.tensor([episode in indices for episode in moment.episodes.index.tolist()])
        if where is not None:
            chosen = chosen & _mask("where", where(moment), chosen)
        in_rows = None if places is None else _row_mask(places, value, moment)
        if in_rows is not None:
            chosen = chosen & in_rows.any(1)
        if not chosen.any():
            return value
        moment.note(failure, True)
        given = intervention(values.copied(value), replace(moment, live=chosen))
        values.check_like(given, value)
        if subspace is not None:
            given = _within(subspace, given, value)
        for kind, names in channels.items():
            given = values.mixed(_channel_mask(kind, names, moment), given, value)
        if in_rows is not None:
            given = values.mixed(in_rows, given, value)
        return given if chosen.equal(moment.live) else values.mixed(chosen, given, value)

    return limited


def shown(numbers: Collection[int]) -> str:
    """A few of them, for a message."""
    return reprlib.repr(sorted(numbers) if isinstance(numbers, frozenset) else numbers)


def _numbers(name: str, given: Any) -> Collection[int] | None:
    if given is None or isinstance(given, range):
        return given
    try:
        numbers = frozenset(map(index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise InputError(f"{name} must be a whole number or several, got {given!r:.60}") from None
    if min(numbers, default=0) < 0:
        raise InputError(f"{name} count from 0, got {min(numbers)}")
    return numbers


def _names(kind: str, given: Names) -> list[int | str]:
    if not (names := [given] if isinstance(given, int | str) else list(given)):
        raise InputError(f"{kind}s is empty, so the intervention would change nothing")
    return names


def _mask(name: str, mask: Any, like: Tensor) -> Tensor:
    mask = mask.cpu() if isinstance(mask, Tensor) else mask
    if values.describe(mask) != values.describe(like):
        raise values.mismatch(f"the result of `{name}`", like, mask)
    return mask  # type: ignore[no-any-return]


def _row_mask(places: Collection[int] | RowMask, value: Any, moment: Moment) -> Bool[Tensor, "batch row"]:
    """The chosen rows, without padding."""
    if values.is_separable(value):
        raise InputError(f"a {type(value).__name__} cannot be taken apart by row; choose rows at the site before it")
    counts = (x.shape[1] for x in values.named(value).values() if isinstance(x, Tensor) and x.ndim > 1)
    if (count := next(counts, None)) is None:
        raise InputError(f"rows needs a value [batch, row, ...], got {values.describe(value)}")
    present = moment.present
    if present is None or present.shape[1] != count:
        present = torch.ones(len(moment.live), count, dtype=torch.bool)
    if callable(places):
        return present & _mask("rows", places(moment), present)
    return present & torch.tensor([row in places for row in range(count)], dtype=torch.bool)


def _channel_mask(kind: str, names: list[int | str], moment: Moment) -> Bool[Tensor, "1 1 channel"]:
    if moment.tap is None or moment.tap.kind != kind:
        usual = "head_output and pattern have" if kind == "head" else "relation_bias has"
        raise InputError(f"this site has no {kind}s; an attention layer's {usual} them")
    mask = torch.zeros(1, 1, len(moment.tap.names), dtype=torch.bool)
    return mask.index_fill(2, torch.tensor(moment.tap.places(names)), True)


def _within(subspace: Tensor, given: Any, value: Any) -> Tensor:
    """The value, moved by the projection of the change onto the span of these directions."""
    width, floats = subspace.shape[-1], isinstance(value, Tensor) and value.is_floating_point()
    if not (floats and (value.shape[-1:] == (width,) or (value.ndim > 3 and value.shape[2:].numel() == width))):
        raise InputError(f"subspace needs a float tensor of width {width}, got {values.describe(value)}")
    basis = subspace.reshape(-1, width).to(value.device, torch.promote_types(value.dtype, torch.float32))
    change = (given - value).reshape(-1, width).to(basis.dtype) @ torch.linalg.pinv(basis) @ basis
    moved: Tensor = value + change.view(value.shape).to(value.dtype)
    return moved
