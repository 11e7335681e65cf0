"""Octets: an episode's prices under the eight settings of three factors, with their flips and near-misses."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched, take
from tensegra.errors import InputError
from tensegra.rollout import Action, Env, Episodes, Observation, Octet, Split, Transition, Unit

from .config import FACTORS, ProbeConfig
from .histories import histories
from .oracle import ValueFunction, public_values
from .rules import Move, QueryType, Question
from .state import OPTIMAL_WITHIN, ProbeState, begin, draw_types, play
from .terms import Terms, draw_terms

WEAKENINGS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
"""The strengths at which a flip is tried, in this order, for its near-miss."""
_PARAMETERS = dict(zip(FACTORS, ("miss", "surcharge", "shift", "change"), strict=True))

Path = tuple[ProbeState, ...]
"""The states of a history, from the start to the decision. They keep their Q*, but not the tables behind it."""


@dataclass(frozen=True)
class History:
    """Moves on a first query of this type. No event comes, and a failed probe is noticed."""

    first: QueryType
    moves: tuple[Move, ...] = ()

    def follows_heuristic(self) -> bool:
        """Whether the decision comes after a heuristic query has ended."""
        return self.first is QueryType.HEURISTIC and Move.COMMIT in self.moves


HISTORIES = {
    "start": History(QueryType.EASY),
    "probe_solved": History(QueryType.HEURISTIC, (Move.PROBE,)),
    "probe_failed": History(QueryType.EASY, (Move.PROBE,)),
    "small_timed_out": History(QueryType.HARD, (Move.SMALL,)),
    "after_heuristic": History(QueryType.HEURISTIC, (Move.LARGE, Move.COMMIT)),
    "after_other": History(QueryType.EASY, (Move.LARGE, Move.COMMIT)),
}


def follow(terms: Terms, episodes: Episodes, histories: list[History]) -> list[Path]:
    """The path of each history under these terms."""
    plans: dict[bool, ValueFunction] = {}
    drawn, paths = draw_types(terms, episodes), []
    for history in histories:
        types = drawn.index_fill(1, torch.tensor(0), history.first)
        # The first query's type changes the plan only under C, and only for the queries after it.
        case = history.follows_heuristic() and bool(terms.shift.any())
        if case not in plans:
            plans[case] = public_values(terms, drawn.index_fill(1, torch.tensor(0), int(not case)))
        state = begin(terms, types, episodes, plans[case])
        answers = state.hidden.answers.clone()
        answers[:, 0, Question.PROBE] = history.first is QueryType.HEURISTIC
        path = [replace(state, hidden=replace(state.hidden, answers=answers, event=torch.full_like(types, -1)))]
        for move in history.moves:
            path.append(play(path[-1], torch.full_like(state.node, move), ~state.over())[0])
        paths.append(tuple(replace(one, plan=one.plan.emptied()) for one in path))
    return paths


@batched
class LedState(ProbeState):
    row: Int64[Tensor, " batch"]
    """Of the path."""


class Led:
    """Shows the states of a path in turn, whatever is proposed, and ends after the decision in the last."""

    def __init__(self, env: Env, episodes: Episodes, path: Path) -> None:
        self.env, self.spec, self.path = env, env.spec, path
        self._row_of = {index: row for row, index in enumerate(episodes.index.tolist())}

    def reset(self, episodes: Episodes) -> LedState:
        return self._at(0, torch.tensor([self._row_of[index] for index in episodes.index.tolist()]))

    def observe(self, state: LedState) -> Observation:
        return self.env.observe(state)

    def step(self, state: LedState, action: Action) -> Transition:
        following = int(state.microstep[0]) + 1
        over = torch.full_like(state.row, following == len(self.path), dtype=torch.bool)
        reached = state if following == len(self.path) else self._at(following, state.row)
        return Transition(reached, torch.zeros(len(over)), over, torch.zeros_like(over))

    def metrics(self, state: LedState) -> dict[str, Tensor]:
        return {}

    def _at(self, microstep: int, rows: Tensor) -> LedState:
        return LedState(**vars(take(self.path[microstep], rows)), row=rows)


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
