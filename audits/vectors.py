"""A site, or one head of it, as a vector in each row: what probes read and what subspaces lie in."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra import InputError
from tensegra.batches import take
from tensegra.rollout import Intervention, Moment, Site, Tap, Task, Variable, inner_sites
from tensegra.runs import Subject

from .rows import outer_sites, real_rows, rows_of

Rows = Float[Tensor, "batch row width"]
_MOST_LAYERS = 6


@dataclass(frozen=True)
class Vectors:
    """The first tensor of floats at a site, with all its axes after the rows flattened into one."""

    name: str
    """`SITE`, or `SITE:HEAD`."""
    site: str
    head: int | None = None
    width: int = 0
    calls: int = 0
    """How often the first microstep passes it."""

    def read(self, value: Any, moment: Moment) -> Rows:
        rows, _ = rows_of(value, moment)
        rows = (rows if self.head is None else rows[:, :, self.head]).reshape(*rows.shape[:2], -1)
        if self.width not in (0, rows.shape[2]):
            raise InputError(f"a direction needs a fixed width, but this site has {self.width} and {rows.shape[2]}")
        return rows.float()

    def moved(self, value: Any, moment: Moment, change: Rows) -> Any:
        """The value, with `change` added to what `read` gives."""
        rows, put = rows_of(value, moment)
        whole = torch.zeros_like(rows)
        part = whole if self.head is None else whole[:, :, self.head]
        part += change.reshape(part.shape).to(part)
        return put(rows + whole)


def aligned(rows: Rows, reading: Tensor, moment: Moment) -> Rows | None:
    """A vector for each of a variable's values; None if the rows are not the variable's.

    One that has a single value an episode gets the mean of the rows.
    """
    if reading.ndim == 2:
        return rows if rows.shape[1] == reading.shape[1] else None
    real = real_rows(rows, moment)[..., None]
    return rows.where(real, 0).sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp(min=1)


def reading_of(name: str, variable: Variable, moment: Moment) -> Tensor:
    """A variable's values now, with none in ended episodes or on padding."""
    reading = variable.values(moment.state, len(moment.live), name)
    if reading.ndim == 1:
        return reading.where(moment.live, torch.nan)
    return reading.where(real_rows(reading, moment), torch.nan)


def listening(sites: Iterable[Vectors], listen: Callable[[Vectors, Any, Moment], None]) -> dict[str, Intervention]:
    """Interventions that change nothing, and show `listen` each pass of these sites."""
    sites = list(sites)

    def heard(site: str, value: Any, moment: Moment) -> Any:
        for one in sites:
            if one.site == site:
                listen(one, value, moment)
        return value

    return {one.site: partial(heard, one.site) for one in sites}


def choose_sites(
    subject: Subject, names: Sequence[str] | None, variables: Mapping[str, Variable], *, by_head: bool = False
) -> dict[str, list[Vectors]]:
    """By variable, the sites in which it can be looked for. It plays one microstep, to see their shapes.

    By default they are the agent's own sites before its policy, or a predictor's children, and the heads' outputs.
    """
    inner, task = inner_sites(subject.agent), isinstance(subject.env, Task)
    outer_sites(subject, [name.partition(":")[0] for name in names or ()])
    wanted = [one for name in names or _usual(subject) for one in _named(name, inner, by_head)]
    widths, calls, fitting = dict[str, int](), Counter[str](), set[tuple[str, str]]()

    def survey(site: Vectors, value: Any, moment: Moment) -> None:
        try:
            rows = site.read(value, moment)
        except InputError:
            if names:
                raise
            return
        widths[site.name] = rows.shape[2]
        calls[site.name] += 1
        for name, variable in variables.items():
            if aligned(rows, reading_of(name, variable, moment), moment) is not None:
                fitting.add((name, site.name))

    stop = {} if task else {str(Site.PROPOSAL): lambda action, moment: replace(action, stop=moment.live)}
    # Three episodes, so that a tensor is unlikely to lead with the batch axis by chance.
    few = take(subject.episodes, torch.arange(3) % len(subject.episodes))
    replace(subject, episodes=few, batch_size=3, progress=None, must_apply=False).play(listening(wanted, survey) | stop)
    for one in wanted if names else ():
        if one.name not in widths:
            raise InputError(f"site {one.name!r} has no vectors at the first microstep")
        if all((name, one.name) not in fitting for name in variables):
            raise InputError(f"the rows of site {one.name!r} are not those of the variable {', '.join(variables)}")
    if not fitting:
        raise InputError(f"this agent has no site with vectors in which to look for {', '.join(variables)}")
    sites = [replace(one, width=widths.get(one.name, 0), calls=calls[one.name]) for one in dict.fromkeys(wanted)]
    chosen = {name: [one for one in sites if (name, one.name) in fitting] for name in variables}
    return {name: own for name, own in chosen.items() if own}


def _usual(subject: Subject) -> list[str]:
    inner = inner_sites(subject.agent)
    heads = [name for name, module in inner.items() if isinstance(module, Tap) and name.endswith("head_output")]
    own = [] if isinstance(subject.env, Task) else [str(site) for site in subject.agent.sites if site != Site.POLICY]
    own = own or [name for name in inner if "." not in name]
    return [*own[:1], *heads[:: -(-len(heads) // _MOST_LAYERS) or 1], *own[1:]]


def _named(name: str, inner: Mapping[str, Any], by_head: bool) -> list[Vectors]:
    site, _, head = name.partition(":")
    tap = inner.get(site)
    if not isinstance(tap, Tap) or not tap.names:
        if head:
            raise InputError(f"site {site!r} has no heads to choose {head!r} from")
        return [Vectors(site, site)]
    if not head and not by_head:
        return [Vectors(site, site)]
    places = tap.places([head] if head else tap.names)
    return [Vectors(f"{site}:{tap.names[place]}", site, place) for place in places]
