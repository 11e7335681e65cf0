"""Every single patch of a batch: its effect on the margin as gradients estimate it, and as it is exactly.

A *patch* puts the source's value in one row of one site at one pass, and in one head if the site has heads. Each has a
gate g, and the value that goes on is `own + g * (source - own)`. The exact effect is the change in the margin when that
gate alone is 1. The plain estimate is the gradient at g = 0, which one backward pass gives for every gate.

A confident model is saturated, so the gradient misses most of a large effect. Integrated gradients do not: they average
it while all the sites are held at points along the line from the episode to the source. But a small patch leaves the
model near the episode, where the plain gradient is the truer. So the estimate moves from the one to the other as the
integrated effect grows to the whole gap, and exceeds the gap only as far as both do.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import one_hot

from tensegra.rollout import Intervention, Moment

from ..rows import Activations, Rows, channels, padded, real_rows, rows_of, spread
from .pairs import Pairs

# Under this, a gap is rounding error. Over that, an action is masked out in one of the runs, and no patch can move it.
_LEAST_GAP, _MOST_GAP = 1e-4, 5e3
# An estimate that is a smaller share of the gap could not change a float32 margin, and is taken as 0.
_ROUNDING = 2**-24

When = tuple[str, int, int]
"""A site, a microstep and a call."""


@dataclass(frozen=True)
class Pass:
    """One crossing of a site. Its patches are `[batch, row, part]`, where a part is a head, or else the whole row."""

    site: str
    microstep: int
    call: int
    parts: tuple[str, ...]
    own: Rows
    change: Rows
    """The source's value, less the episode's own."""
    gate: Float[Tensor, "batch row part"]
    real: Bool[Tensor, "batch row"]

    def gated(self, rows: Rows) -> Rows:
        return rows + spread(self.gate, rows).to(rows.dtype) * self.change


class Patches:
    """All of a batch's patches, numbered pass after pass. `steps` is that of the integral, and 0 leaves it out.

    Attributes:
        gap: The margin in the source, less that in the episode. NaN for a pair that is not usable.
        estimates: `[batch, patch]`, in the margin's units.
        real: The patches that a usable pair has. Padding and microsteps after its decision are none.
        differs: Those of them in which the source has another value. The rest change nothing.
        reached: The sites from which a gradient leads to the margin.
    """

    def __init__(self, pairs: Pairs, sites: Iterable[str], steps: int) -> None:
        self.pairs, self.reached = pairs, set[str]()
        self._source, self._passes = {site: Activations() for site in sites}, dict[When, Pass]()
        with torch.no_grad():
            high = pairs.margin(self._source, in_source=True)
        low = self._margin(self._opened)
        self._low, self.passes = low.detach(), list(self._passes.values())
        self._starts = list(accumulate((one.gate[0].numel() for one in self.passes), initial=0))

        usable = (high - self._low > _LEAST_GAP) & (high - self._low < _MOST_GAP)
        self.gap = (high - self._low).where(usable, torch.nan)
        self.real = self._flat(one.real[..., None].expand_as(one.gate) for one in self.passes).bool() & usable[:, None]
        changed = ((one.change != 0).reshape(*one.gate.shape, -1).any(3) for one in self.passes)
        self.differs = self._flat(changed).bool() & self.real

        gap, plain = self.gap[:, None].float(), self._gradient(low)
        self.estimates = plain
        if steps and self.reached:
            along = (self._margin(partial(self._held, (step + 0.5) / steps)) for step in range(steps))
            integrated = sum(map(self._gradient, along), torch.zeros_like(plain)) / steps
            bound = gap.maximum(plain.abs().minimum(integrated.abs()))
            self.estimates = plain.lerp(integrated, (integrated.abs() / gap).clamp(max=1)).clamp(-bound, bound)
        self.estimates = self.estimates.where(self.differs & (self.estimates.abs() > _ROUNDING * gap), 0)

    def exact(self, chosen: Int64[Tensor, " batch"]) -> Float[Tensor, " batch"]:
        """The change in the margin under one patch in each episode. -1 chooses none, and gives NaN."""
        with torch.no_grad():
            return (self.pairs.margin(self.applying(chosen)) - self._low).where(chosen >= 0, torch.nan)

    def estimate(self, chosen: Int64[Tensor, " batch"]) -> Float[Tensor, " batch"]:
        """The same, as estimated. NaN too at a site that no gradient reaches."""
        known = torch.tensor([x >= 0 and self.place(x)[0].site in self.reached for x in chosen.tolist()])
        estimates = torch.full(chosen.shape, torch.nan, dtype=torch.double)
        estimates[known] = self.estimates[known, chosen[known]].double()
        return estimates

    def applying(self, chosen: Int64[Tensor, " batch"]) -> Mapping[str, Intervention]:
        """The interventions that make one patch in each episode."""
        masks: dict[When, Tensor] = {}
        for one, start, end in zip(self.passes, self._starts, self._starts[1:], strict=False):
            if (here := (start <= chosen) & (chosen < end)).any():
                mask = one_hot((chosen - start).where(here, 0), end - start).bool() & here[:, None]
                masks[one.site, one.microstep, one.call] = mask.view(one.gate.shape)

        def patched(site: str, value: Any, moment: Moment) -> Any:
            if (mask := masks.get((site, moment.microstep, moment.call))) is None:
                return value
            rows, put = rows_of(value, moment)
            here = spread(padded(mask, rows.shape[1]).to(rows.device), rows)
            return put(self._source[site].over(rows, moment).where(here, rows))

        return {site: partial(patched, site) for site, _, _ in masks}

    def place(self, patch: int) -> tuple[Pass, int, str]:
        """A patch's pass, its row, and the name of its part."""
        index = bisect_right(self._starts, patch) - 1
        row, part = divmod(patch - self._starts[index], len(self.passes[index].parts))
        return self.passes[index], row, self.passes[index].parts[part]

    def by_pass(self, flat: Tensor) -> list[Tensor]:
        """From `[batch, patch]` to each pass's `[batch, row, part]`."""
        spans = zip(self.passes, self._starts, self._starts[1:], strict=False)
        return [flat[:, start:end].view(one.gate.shape) for one, start, end in spans]

    def _flat(self, by_pass: Iterable[Tensor]) -> Tensor:
        return torch.cat([torch.zeros(len(self._low), 0), *(one.flatten(1).float().cpu() for one in by_pass)], 1)

    @torch.enable_grad()
    def _margin(self, at_site: Callable[[str, Any, Moment], Any]) -> Tensor:
        return self.pairs.margin({site: partial(at_site, site) for site in self._source})

    @torch.enable_grad()
    def _gradient(self, margin: Tensor) -> Float[Tensor, "batch patch"]:
        gates = [one.gate for one in self.passes]
        if not (gates and margin.requires_grad):
            return self._flat(map(torch.zeros_like, gates))
        found = torch.autograd.grad(margin[~self.gap.isnan()].sum(), gates, allow_unused=True)
        self.reached |= {one.site for one, gradient in zip(self.passes, found, strict=True) if gradient is not None}
        return self._flat(torch.zeros_like(gate) if x is None else x for gate, x in zip(gates, found, strict=True))

    def _opened(self, site: str, value: Any, moment: Moment) -> Any:
        """Note the pass, and give it its gates."""
        rows, put = rows_of(value, moment)
        own, parts = rows.detach().clone(), tuple(one.name for one in channels(site, moment.tap)) or (site,)
        change = _finite(self._source[site].over(own, moment) - own)
        gate = torch.zeros(*rows.shape[:2], len(parts), device=rows.device, requires_grad=True)
        one = Pass(site, moment.microstep, moment.call, parts, own, change, gate, real_rows(rows, moment))
        self._passes[site, moment.microstep, moment.call] = one
        return put(one.gated(rows))

    def _held(self, share: float, site: str, value: Any, moment: Moment) -> Any:
        """The value this share of the way to the source's. Gradients go on through it to the sites before."""
        rows, put = rows_of(value, moment)
        if (one := self._passes.get((site, moment.microstep, moment.call))) is None or one.own.shape != rows.shape:
            return value
        return put(one.gated(rows + _finite(one.own + share * one.change - rows.detach())))


def _finite(difference: Tensor) -> Tensor:
    """A value that is masked with an infinity stays as it is."""
    return difference.nan_to_num(0, 0, 0)
