"""Octets: an episode's prices under the eight settings of three factors, with their flips and near-misses."""

from dataclasses import replace
from functools import lru_cache
from itertools import combinations

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.batches import take
from tensegra.errors import InputError
from tensegra.rollout import Env, Episodes, Octet, Split, Unit

from .config import FACTORS, ProbeConfig
from .histories import histories
from .leading import HISTORIES, History, Led, Path, follow
from .state import OPTIMAL_WITHIN
from .terms import Terms, draw_terms

WEAKENINGS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
"""The strengths at which a flip is tried, in this order, for its near-miss."""
_PARAMETERS = dict(zip(FACTORS, ("miss", "surcharge", "shift", "change"), strict=True))


def draw_octets(env: Env, config: ProbeConfig, episodes: Episodes, factors: str) -> dict[str, Octet]:
    """The octet of each episode, after each history. The config's own `factors` play no part."""
    config = replace(config, factors=(factors,))
    if sum(config.switches()[0]) != 3:
        raise InputError(f"an octet has three factors, such as S+C+E, got {factors!r}")
    if max(config.queries) < 2:
        raise InputError("an octet is also judged on its second query, so env.queries must list a count above 1")
    config = replace(config, queries=tuple(count for count in config.queries if count > 1))
    return _octets(type(env), config, episodes.seed, episodes.split, tuple(episodes.index.tolist()))


# The arms of a study meet the same octets, and solving them costs more than most agents' decisions.
@lru_cache(maxsize=8)
def _octets(kind: type, config: ProbeConfig, seed: int, split: Split, index: tuple[int, ...]) -> dict[str, Octet]:
    env, episodes = kind(config), Episodes(seed, split, torch.tensor(index))
    names = [name for name, on in zip(FACTORS, config.switches()[0], strict=True) if on]
    full = draw_terms(config, episodes)
    paths = {
        frozenset(on): follow(_scaled(full, {name: name in on for name in names}), episodes, list(HISTORIES.values()))
        for count in range(len(names) + 1)
        for on in combinations(names, count)
    }
    octets = {}
    for place, (name, history) in enumerate(HISTORIES.items()):
        members = {on: Unit(Led(env, episodes, path[place]), _optimal(path[place])) for on, path in paths.items()}
        best = members[frozenset(names)].optimal
        singles = torch.stack([members[frozenset(single)].optimal for single in names]).any(0)
        flips = (best.sum(1) == 1) & ~(best & singles).any(1)
        octets[name] = Octet(members, flips, _near_miss(env, full, episodes, history, flips, singles))
    return octets


def _near_miss(
    env: Env,
    full: Terms,
    episodes: Episodes,
    history: History,
    flips: Bool[Tensor, " octet"],
    singles: Bool[Tensor, "octet move"],
) -> Unit | None:
    """Each flip at the first of the `WEAKENINGS` whose optimum is unique and some single factor's."""

    def weakened(rows: Tensor) -> Path:
        terms = _scaled(take(full, rows), dict.fromkeys(FACTORS, strength[rows]))
        return follow(terms, take(episodes, rows), [history])[0]

    strength, optimal = torch.ones(len(flips)), torch.zeros_like(singles)
    for weakening in WEAKENINGS:
        if len(rows := (flips & ~optimal.any(1)).nonzero()[:, 0]):
            strength[rows] = weakening
            best = _optimal(weakened(rows))
            optimal[rows] = best & singles[rows] & (best.sum(1, keepdim=True) == 1)
    rows = optimal.any(1).nonzero()[:, 0]
    return Unit(Led(env, take(episodes, rows), weakened(rows)), optimal) if len(rows) else None


def _scaled(terms: Terms, strengths: dict[str, Float[Tensor, " octet"] | bool]) -> Terms:
    return replace(terms, **{_PARAMETERS[n]: getattr(terms, _PARAMETERS[n]) * x for n, x in strengths.items()})


def _optimal(path: Path) -> Bool[Tensor, "octet move"]:
    """A history that cannot occur under the terms has no values, and so no optimum."""
    return (path[-1].regret() <= OPTIMAL_WITHIN) & histories().available[path[-1].node]
