"""Playing many tables of rules on training examples, through the one loop."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tensegra.agents import OracleAgent
from tensegra.batches import batched, take
from tensegra.rollout import Action, Env, Episodes, Observation, Split, Transition, rollout
from tensegra.rollout.data import HasOrigins
from tensegra.rollout.repeats import example_ids
from tensegra.rollout.rules import FollowsRules, QuickTrials
from tensegra.symbolic.graph_store import Truth
from tensegra.symbolic.store import Indices
from tensegra.training.answers.rules import Ruled, RuledState, Rules

_NODES_AT_ONCE = 50_000
_MOST_NODES = 400_000
"""In all the examples of a search together."""
_OVERHEAD = 2_000
"""A microstep of any batch takes about as long as this many nodes do."""
_REMEMBERED = 2**20 - 3
"""The places in the table of results so far. An edit leaves most examples' rules alone, so many trials are repeats."""
_UNSEEN = Observation(torch.zeros(0, 0, 0), torch.zeros(0, 0, dtype=torch.bool))


@batched
class Scores:
    """How each table did on each example: `[table, example]`."""

    score: NDArray[np.float64]
    """1 if the example is wholly right, and else half the share of its nodes that are."""
    utility: NDArray[np.float64]
    microsteps: NDArray[np.float64]


class Trials:
    """Up to `count` training examples, numbered from the smallest, and the work that has been spent on them.

    Attributes:
        contains: `[example, symbol]`.
        needy: `[symbol]`: its nodes start with no value, so that they probably have something to compute.
        work: In microsteps of one node. It is the search's clock, which unlike time is the same on every machine.
            A trial counts whether it is played or remembered.
    """

    def __init__(self, env: Env, seed: int, count: int, split: Split = Split.TRAIN) -> None:
        assert isinstance(env, FollowsRules)
        self.env, self.menu, self.work = env, env.menu, 0
        self._played = env.for_trials() if isinstance(env, QuickTrials) else env
        self._patience = env.patience if isinstance(env, QuickTrials) else None
        episodes = Episodes.range(count, seed=seed, split=split)
        if (ids := example_ids(env, episodes)) is not None:
            episodes = take(episodes, torch.from_numpy(np.sort(np.unique(ids.numpy(), return_index=True)[1])))
        symbols, counts, filled = len(self.menu.symbols), list[Indices](), np.zeros(len(self.menu.symbols), dtype=bool)
        for batch in episodes.batches(64):
            situation = env.situation(self._played.reset(batch))
            at = (situation.symbol >= 0).nonzero()
            counts.append(np.bincount(at[0] * symbols + situation.symbol[at], minlength=len(batch) * symbols))
            filled[situation.symbol[at][situation.kind[at][:, 1] != Truth.EMPTY]] = True
            if sum(map(np.sum, counts)) > _MOST_NODES:
                break
        table = np.concatenate(counts).reshape(-1, symbols)
        order = table.sum(1).argsort(kind="stable")
        self._episodes, self.sizes = take(episodes, torch.from_numpy(order)), table.sum(1)[order]
        self.contains, self.needy = table[order] > 0, ~filled & (table.any(0) | ~self.menu.made)
        self._known, self._figures = np.zeros(_REMEMBERED, dtype=np.uint64), np.zeros((3, _REMEMBERED))

    def __len__(self) -> int:
        return len(self.sizes)

    def origins(self, examples: Indices) -> list[str]:
        """Where each came from, for a user."""
        episodes = take(self._episodes, torch.from_numpy(examples))
        if isinstance(self.env, HasOrigins) and (ids := example_ids(self.env, episodes)) is not None:
            return [self.env.origin(Split.TRAIN, index) for index in ids.tolist()]
        return [f"training episode {index}" for index in episodes.index.tolist()]

    def play(self, rules: Rules, examples: Indices, *, hasty: bool = False) -> Scores:
        """Every table on each of these examples, which are in order.

        `hasty` cuts off an episode that commits many times a node, as most wrong tables do for ever.
        """
        table, example = (index.ravel() for index in np.meshgrid(np.arange(len(rules)), examples))
        keys = self._keys(rules, examples, hasty).ravel()
        places = keys % _REMEMBERED
        figures, (new,) = self._figures[:, places], (self._known[places] != keys).nonzero()
        for batch in self._batches(example[new]):
            rows = new[batch]
            figures[:, rows] = self._play(rules, table[rows], example[rows], hasty)
        written, first = np.unique(places[new], return_index=True)
        self._known[written], self._figures[:, written] = keys[new[first]], figures[:, new[first]]
        for batch in self._batches(example):
            microsteps, width = figures[2, batch], self.sizes[example[batch.stop - 1]]
            self.work += int(microsteps.sum() * width + _OVERHEAD * microsteps.max())
        return Scores(*figures.reshape(3, len(examples), len(rules)).transpose(0, 2, 1))

    def _keys(self, rules: Rules, examples: Indices, hasty: bool) -> NDArray[np.uint64]:
        """`[example, table]`: a Zobrist hash of the example and of the rules for those symbols that it can meet."""
        random = np.random.default_rng(0)
        cells = np.concatenate([rules.test[..., None], rules.eager[..., None], rules.move, rules.timing], 2)
        codes = (cells.astype(np.uint64) * random.integers(2**64, size=cells.shape[1:], dtype=np.uint64)).sum(2)
        meets = (self.contains[examples] | self.menu.made).astype(np.uint64)
        return np.asarray(
            meets @ codes.T + random.integers(2**64, size=(len(self), 2), dtype=np.uint64)[examples, int(hasty), None]
        )

    def _batches(self, examples: Indices) -> Iterator[slice]:
        """A batch is as wide as its largest example, which is its last."""
        start = 0
        while start < len(examples):
            sizes = self.sizes[examples[start : start + _NODES_AT_ONCE]]
            rows = slice(start, start + max(1, int((sizes * np.arange(1, len(sizes) + 1) <= _NODES_AT_ONCE).sum())))
            yield rows
            start = rows.stop

    def _play(self, rules: Rules, table: Indices, examples: Indices, hasty: bool) -> NDArray[np.float64]:
        distinct, copies = map(torch.from_numpy, np.unique(examples, return_inverse=True))
        episodes = take(self._episodes, distinct)
        allowance = 4.0 * self.sizes[examples] + (8 if hasty else np.inf)
        start = _TrialState(take(self._played.reset(episodes), copies), table, allowance=allowance, skipped=0 * table)
        env = _Trial(self._played, rules, start, self._patience)
        metrics = rollout(env, _Follower(env), take(episodes, copies), narrow=True).metrics
        success = metrics["success"]
        score = (success + metrics.get("accuracy", success).nan_to_num()) / 2
        return torch.stack([score, metrics["utility"], metrics["microsteps"] + metrics["skipped"]]).numpy()


def spread(examples: Indices, most: int) -> Indices:
    """Up to `most` of them, evenly from the smallest to the largest."""
    return examples[np.unique(np.linspace(0, len(examples) - 1, min(most, len(examples))).astype(np.int64))]


@batched
class _TrialState(RuledState):
    allowance: NDArray[np.float64] = field(kw_only=True)
    """How many more commits the episode may propose."""
    skipped: Indices = field(kw_only=True)
    """The microsteps that were not played, if the episode has just ended."""


class _Trial(Ruled):
    """Plays from a given state, in which each episode has a table of its own. A table needs no observation.

    A table has no memory but its demand, so once a microstep has changed nothing, it will repeat that one to the end.
    If the environment gives its `patience`, those microsteps are counted and charged for, and not played. They are
    over half of all in a search among programs.
    """

    def __init__(self, env: Env, rules: Rules, start: _TrialState, patience: Callable[[Any], Indices] | None) -> None:
        super().__init__(env, rules)
        self.start, self.patience = start, patience
        self.tracks_demand &= not rules.eager.all()

    def reset(self, episodes: Episodes) -> RuledState:
        return self.start

    def observe(self, state: RuledState) -> Observation:
        return _UNSEEN

    def step(self, state: Any, action: Action) -> Transition:
        transition, proposed = super().step(state, action), np.count_nonzero(action.commit.numpy(), 1)
        after, left, skipped = transition.state, state.allowance - proposed, state.skipped
        if self.patience is not None:
            affordable = np.floor(np.divide(left, proposed, out=np.full_like(left, np.inf), where=proposed > 0)) + 1
            skipped = np.minimum(self.patience(after.inner), affordable.clip(min=0)).astype(np.int64)
            if self.tracks_demand:
                skipped *= state.asked is not None and (state.asked == after.asked).all(1)
        return Transition(
            replace(after, allowance=left, skipped=skipped),
            torch.from_numpy(transition.reward.numpy() * (1 + skipped)),
            transition.terminated,
            torch.from_numpy(transition.truncated.numpy() | (left < 0) | (skipped > 0)),
        )

    def metrics(self, state: Any) -> Mapping[str, Tensor]:
        return {**super().metrics(state), "skipped": torch.from_numpy(state.skipped)}


class _Follower(OracleAgent):
    def narrowed(self, memory: None, rows: Tensor) -> None:
        return memory
