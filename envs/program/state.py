"""The state of a batch of program episodes."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched
from tensegra.symbolic import Store

from .encoding import TABLE
from .language import Program, Value, evaluate, executed, same
from .layout import Layout, Tokens
from .oracle import Demand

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
    """The fewest commits that give the answer."""

    @classmethod
    def of(cls, programs: Sequence[Program], layout: Layout) -> "Reference":
        """Evaluate each program, and put the values in token order."""
        demanded = [program.known or evaluate(program) for program in programs]
        by_token = chain.from_iterable(map(map, (values.get for values in demanded), layout.node.tolist()))
        values = np.fromiter(by_token, object, layout.node.numel()).reshape(layout.node.shape)
        answer = values[np.arange(len(programs)), layout.root.numpy()]
        return cls(values, answer, torch.tensor(list(map(executed, programs, demanded))))

    def differs(self, row: Counts, token: Counts, values: Iterable[Value]) -> list[bool]:
        """For each of these tokens, whether the result needs it and its value is wrong."""
        pairs = zip(values, self.values[row, token].tolist(), strict=True)
        return [right is not None and not same(given, right) for given, right in pairs]


@batched
class ProgramStats:
    """An episode's running totals, for its metrics and its limits."""

    commits: Int64[Tensor, " batch"]
    rejected: Int64[Tensor, " batch"]
    wrong: Int64[Tensor, " batch"]
    """Commits of a needed node that gave another value than its own."""
    idle: Int64[Tensor, " batch"]
    """Microsteps in a row in which nothing has happened."""
    recalled: Bool[Tensor, " batch"]

    def after(self, commits: Counts, rejected: Counts, wrong: Counts, busy: NDArray[np.bool_]) -> "ProgramStats":
        """The totals with one more microstep counted."""
        totals = self.commits.numpy() + commits, self.rejected.numpy() + rejected, self.wrong.numpy() + wrong
        made, refused, mistaken, idle = map(torch.from_numpy, (*totals, (self.idle.numpy() + 1) * ~busy))
        return ProgramStats(made, refused, mistaken, idle, self.recalled)


@batched
class ProgramState:
    """A batch of episodes. `layout`, `reference`, `answer_is_right`, `needs` and `stats` are hidden from the agent."""

    tokens: Tokens
    layout: Layout
    limits: Limits
    reference: Reference | None
    store: Store
    """One slot a token."""
    code: NDArray[np.int16]
    """`[batch, token]`: the row of `encoding.TABLE` for each slot's latest value, pending or not."""
    provisional: Bool[Tensor, "batch token"]
    withheld: Bool[Tensor, " batch"]
    """The delay has not yet passed, so it is too early to answer."""
    verdicts: Int64[Tensor, "batch token"]
    answer: Int64[Tensor, " batch"]
    """The record that the agent has pointed at; -1 until it does."""
    answer_is_right: Bool[Tensor, " batch"]
    needs: Bool[Tensor, "batch token operand"]
    """The oracle's wave of demand, as of the last microstep."""
    stats: ProgramStats
    ending: Int64[Tensor, " batch"]

    @property
    def correct(self) -> Bool[Tensor, " batch"]:
        """The agent has stopped, and the record that it points at holds the exact result."""
        return torch.from_numpy(self.answer_is_right.numpy() & (self.ending.numpy() == int(Ending.ANSWERED)))

    @cached_property
    def content(self) -> Float[Tensor, "batch token content"]:
        """The features that `code` stands for."""
        return torch.from_numpy(TABLE.take(self.code, 0))

    @cached_property
    def arrived(self) -> NDArray[np.bool_]:
        """`[batch, token]`: the value has returned, and is not provisional."""
        return np.asarray(self.store.available() & ~self.provisional.numpy())

    @cached_property
    def demand(self) -> Demand:
        """The oracle's demand in this state, from which both its labels and the next state follow."""
        return Demand(self.layout, self.store, self.arrived, self.code, self.needs)
