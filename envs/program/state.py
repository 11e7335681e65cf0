"""The state of a batch of program episodes."""

from enum import IntEnum
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched
from tensegra.symbolic import Store

from .demand import Demand
from .language import same
from .layout import Layout, Tokens

Counts = NDArray[np.int64]


class Ending(IntEnum):
    """Why an episode is over."""

    RUNNING = 0
    ANSWERED = 1
    NO_ANSWER = 2
    STALLED = 3
    OUT_OF_MICROSTEPS = 4
    OUT_OF_COMMITS = 5


@batched
class Limits:
    """What an episode may spend. All of it follows from the public graph and the config."""

    microsteps: Int64[Tensor, " batch"]
    commits: Int64[Tensor, " batch"]
    idle: Int64[Tensor, " batch"]


@batched
class Reference:
    """The right results, for scoring. Hidden, and not even computed when a user's file is run."""

    values: NDArray[np.object_]
    """By token; None where the result does not need the node."""
    answer: NDArray[np.object_]
    fewest: Int64[Tensor, " batch"]


@batched
class Tally:
    """Running counts."""

    commits: Int64[Tensor, " batch"]
    rejected: Int64[Tensor, " batch"]
    wrong: Int64[Tensor, " batch"]
    """Commits of a needed node that gave another value than its own."""
    idle: Int64[Tensor, " batch"]
    recalled: Bool[Tensor, " batch"]

    def after(self, commits: Counts, rejected: Counts, wrong: Counts, busy: NDArray[np.bool_]) -> "Tally":
        """With one more microstep counted."""
        totals = self.commits.numpy() + commits, self.rejected.numpy() + rejected, self.wrong.numpy() + wrong
        made, refused, mistaken, idle = map(torch.from_numpy, (*totals, (self.idle.numpy() + 1) * ~busy))
        return Tally(made, refused, mistaken, idle, self.recalled)


@batched
class ProgramState:
    """`layout`, `reference`, `needs` and `tally` are hidden. An observation is made of the rest."""

    tokens: Tokens
    layout: Layout
    limits: Limits
    reference: Reference | None
    store: Store
    """One slot a token."""
    content: Float[Tensor, "batch token content"]
    """The features of each slot's latest value, pending or not."""
    provisional: Bool[Tensor, "batch token"]
    withheld: Bool[Tensor, " batch"]
    """The delay has not yet passed, so it is too early to answer."""
    verdicts: Int64[Tensor, "batch token"]
    answer: Int64[Tensor, " batch"]
    """The record that the agent has pointed at; -1 until it does."""
    needs: Bool[Tensor, "batch token operand"]
    """The oracle's wave of demand, as of the last microstep."""
    tally: Tally
    ending: Int64[Tensor, " batch"]

    @cached_property
    def correct(self) -> Bool[Tensor, " batch"]:
        """The agent has stopped, and the record that it points at holds the exact result."""
        right = np.zeros(len(self.ending), dtype=bool)
        if self.reference is not None:
            (rows,) = (self.ending.numpy() == int(Ending.ANSWERED)).nonzero()
            given = self.store.values[rows, self.answer.numpy()[rows]]
            right[rows] = list(map(same, given, self.reference.answer[rows]))
        return torch.from_numpy(right)

    @cached_property
    def demand(self) -> Demand:
        """Both the teacher's labels and the next state turn on this."""
        return Demand(self.tokens.symbol, self.layout, self.store.status(), self.provisional, self.content, self.needs)
