"""The optional protocol through which an environment can be played by a table of rules, for `algorithm=answers`.

A rule is a *move*, which is an operation with a place for each operand, and a *timing*, which says when to commit it.
All that passes here is public: an agent can tell it from its observations.
"""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout.declarations import OnDevice
from tensegra.rollout.env import Env, Labels

REST = 0
"""The move that does nothing."""


@dataclass(frozen=True, eq=False)
class Menu:
    """What rules can be made of, and how likely each choice is before any answer is seen."""

    symbols: tuple[str, ...]
    moves: tuple[str, ...]
    timings: tuple[str, ...]
    positions: tuple[str, ...]
    """The neighbours that a rule can name, such as `left`."""
    marks: tuple[str, ...]
    """Facts about a node's own features that a rule can branch on."""
    move_prior: NDArray[np.float64]
    """`[symbol, move]`, a distribution over the moves. It is 0 where a node with that symbol lacks an operand."""
    timing_prior: NDArray[np.float64]
    """`[move, timing]`."""
    early: NDArray[np.bool_]
    """`[move, timing]`: the move picks one of several neighbours, and may commit before all of them have a value."""
    reads: NDArray[np.bool_]
    """`[move, position]`."""
    has: NDArray[np.bool_]
    """`[symbol, position]`: some node with that symbol has this neighbour."""
    made: NDArray[np.bool_]
    """`[symbol]`: an operation may give it to a node. The rule of any other matters only where it is there at first."""
    priors: tuple[str, ...] = ()
    """What these rules are given, and so need not find. It joins the contract of an agent that imitates them."""
    lazy: bool = False
    """Commits have a price, and `Spec.hints` are whether a node is demanded, then whether it needs each position."""


@batched
class Situation:
    """What a rule can depend on. Each array is `[batch, node, ...]`."""

    symbol: NDArray[np.int64]
    """-1 where there is no node."""
    kind: NDArray[np.int8]
    """The `Sort` and the `Truth` of the node's value."""
    neighbours: NDArray[np.int64]
    """The node at each position; -1 if there is none."""
    marks: NDArray[np.bool_]


@runtime_checkable
class FollowsRules(Protocol):
    """An environment in which rules can be tried. Its metrics must include `success`, and may include `accuracy`."""

    @property
    def menu(self) -> Menu: ...

    def situation(self, state: Any) -> Situation:
        """The public facts of a state."""

    def follow(self, state: Any, move: NDArray[np.int64], timing: NDArray[np.int64], due: NDArray[np.bool_]) -> Labels:
        """What an agent does that has chosen this rule for each node, and commits only those that are `due`.

        A move of -1 is for a node that waits for the neighbour on which its rule turns.
        """


@runtime_checkable
class QuickTrials(Protocol):
    """An environment that `FollowsRules`, and can spare a search the work that decides none of its trials."""

    def for_trials(self) -> Env:
        """The same episodes and rewards, for rules alone. It is never observed, and its own oracle is never asked."""

    def patience(self, state: Any) -> NDArray[np.int64]:
        """For each episode, how many more times its last microstep can be repeated before it is cut off as a failure.

        0 unless that microstep changed nothing but the clock, and repeating it would do the same for the same reward.
        """


@runtime_checkable
class FollowsRulesOnDevice(OnDevice, Protocol):
    """Episodes on an accelerator that rules can label. Of their `Situation`, only the `kind` may change."""

    def kind(self, state: Any) -> Int64[Tensor, "batch node 2"]:
        """`Situation.kind`."""

    def follow(
        self,
        state: Any,
        move: Int64[Tensor, "batch node"],
        timing: Int64[Tensor, "batch node"],
        due: Bool[Tensor, "batch node"],
    ) -> Labels:
        """As `FollowsRules.follow`."""
