"""The six histories of an octet, and an environment that leads an agent through one."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.batches import batched, take
from tensegra.rollout import Action, Env, Episodes, Observation, Transition

from .oracle import Plan, public_plan
from .rules import Move, QueryType, Question
from .state import ProbeState, begin, draw_types, play
from .terms import Terms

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
    plans: dict[bool, Plan] = {}
    drawn, paths = draw_types(terms, episodes), []
    for history in histories:
        types = drawn.index_fill(1, torch.tensor(0), history.first)
        # The first query's type changes the plan only under C, and only for the queries after it.
        case = history.follows_heuristic() and bool(terms.shift.any())
        if case not in plans:
            plans[case] = public_plan(terms, drawn.index_fill(1, torch.tensor(0), int(not case)))
        state = begin(terms, types, episodes, plans[case])
        answers = state.hidden.answers.clone()
        answers[:, 0, Question.PROBE] = history.first is QueryType.HEURISTIC
        path = [replace(state, hidden=replace(state.hidden, answers=answers, event=torch.full_like(types, -1)))]
        for move in history.moves:
            path.append(play(path[-1], torch.full_like(state.node, move), ~state.over())[0])
        no_tables = Plan(*(table[:, :0].clone() for table in vars(state.plan).values()))
        paths.append(tuple(replace(one, plan=no_tables) for one in path))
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
