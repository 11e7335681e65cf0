"""Leaf values: what a belief is worth where look-ahead stops, and the QMDP approximation to that."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import numpy_view
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective, Scorer
from tensegra.inference.sparse import SparseMatrix, compress
from tensegra.inference.tables import Tables
from tensegra.options import whole_number

MAX_SWEEPS = 100_000
# With this many plans, it pays to find the states that a belief allows. Filtering leaves a sliver on the others.
MIN_PLANS, SLIVER = 64, 1e-12


@dataclass(frozen=True, eq=False)
class LeafValues:
    """For each action, the returns `[plan, state]` (or `[row, plan, state]`) of some plans that start with it.

    An action is worth its best plan's expected return; higher is better. States are joint states, the first factor
    slowest. A return counts preference, reward and cost: at a leaf, information is worth only what it will earn.
    """

    vectors: tuple[Tensor, ...]

    def for_model(self, model: GenerativeModel) -> "LeafValues":
        """Checked against the model's shape, in its precision and on its device."""
        states = math.prod(model.states)
        shapes = [list(plans.shape) for plans in self.vectors]
        fitting = [len(shape) in (2, 3) and shape[-1] == states and 0 not in shape for shape in shapes]
        if len(shapes) != model.actions or not all(fitting) or any(s[:-2] != shapes[0][:-2] for s in shapes):
            raise InputError(
                f"leaves has shapes {shapes}, expected [plans, {states}] for each of {model.actions} actions"
            )
        if all(plans.dtype is model.dtype and plans.device == model.device for plans in self.vectors):
            return self
        return LeafValues(tuple(plans.to(model.device, model.dtype) for plans in self.vectors))

    def by_action(self, belief: Float[Tensor, "... state node"]) -> Tensor:
        """`[..., action, node]`."""
        counts = [plans.shape[-2] for plans in self.vectors]
        plain = (plans.ndim == 2 and numpy_view(plans) is not None for plans in self.vectors)
        if sum(counts) >= MIN_PLANS and all(plain) and isinstance(rows := compress(belief.mT, SLIVER), SparseMatrix):
            return torch.stack([worth.amax(1) for worth in (rows @ self._columns).split(counts, 1)])
        return torch.stack([(plans @ belief).amax(-2) for plans in self.vectors], -2)

    @cached_property
    def _columns(self) -> Float[Tensor, "state plan"]:
        return torch.cat(self.vectors).T.contiguous()


def fully_observed_values(model: GenerativeModel, objective: Objective, horizon: int | None = None) -> LeafValues:
    """The returns if the state became known after one action (QMDP): optimistic, cheap and differentiable.

    They cover `horizon` steps, or by default all time, which needs a discount below 1.
    """
    if horizon is not None:
        return deque(fully_observed_by_steps_left(model, objective, horizon), maxlen=1)[0]
    scorer, last = Scorer(model, objective, join=True), model.preference_steps - 1
    tables, payoff, discount = scorer.tables, net_payoff(scorer, last), scorer.discount
    if discount >= 1:
        raise InputError("values over all time need a discount below 1; lower it, or give a horizon")
    # Policy iteration. A policy's value is one linear solve, and gradients flow through the last of them.
    transitions = tables.transitions[0].transpose(-1, -3)  # [..., state, action, next]
    lead = transitions.shape[:-3] or payoff.shape[:-2]
    identity = torch.eye(payoff.shape[-1], dtype=payoff.dtype, device=payoff.device)
    returns, previous = payoff.expand(*lead, -1, -1), None
    for _ in range(MAX_SWEEPS):
        _, policy = _greedy(tables, returns)
        followed = (policy.mT.unsqueeze(-1) * transitions).sum(-2)
        value = torch.linalg.solve(identity - discount * followed, (policy * payoff).sum(-2).unsqueeze(-1)).squeeze(-1)
        returns = _back_up(scorer, value, last)
        # Rounding can swap equally good actions for ever, so stop when no state has gained beyond it.
        noise = 8 * torch.finfo(value.dtype).eps * value.abs().amax(-1, keepdim=True)
        if previous is not None and not (value > previous + noise).any():
            break
        previous = value if previous is None else torch.maximum(previous, value)
    for step in reversed(range(last)):
        returns = _back_up(scorer, _greedy(tables, returns)[0], step)
    return LeafValues(returns.split(1, -2))


def fully_observed_by_steps_left(model: GenerativeModel, objective: Objective, horizon: int) -> Iterator[LeafValues]:
    """`fully_observed_values` with 1, 2, ... `horizon` of an episode's `horizon` steps left, each from the last."""
    scorer, last = Scorer(model, objective, join=True), whole_number("horizon", horizon, 1, MAX_SWEEPS) - 1
    returns = net_payoff(scorer, last)
    yield LeafValues(returns.split(1, -2))
    for step in reversed(range(last)):
        returns = _back_up(scorer, _greedy(scorer.tables, returns)[0], step)
        yield LeafValues(returns.split(1, -2))


def _back_up(scorer: Scorer, value: Float[Tensor, "... state"], step: int) -> Float[Tensor, "... action state"]:
    onward = scorer.tables.before_transition(value[..., None, None, :]).squeeze(-3)
    return net_payoff(scorer, step) + scorer.discount * onward


def net_payoff(scorer: Scorer, step: int) -> Float[Tensor, "... action state"]:
    """Preference and reward less cost, for the action that is `step` steps from now."""
    payoff = scorer.tables.payoff(step)
    if scorer.charge is None:
        return payoff
    if scorer.rows and scorer.model.rows not in (None, *scorer.rows):
        raise InputError(f"cost has {scorer.rows[0]} rows, expected {scorer.model.rows} like the model")
    return payoff - scorer.charge.unsqueeze(-1)


def _greedy(tables: Tables, returns: Tensor) -> tuple[Tensor, Tensor]:
    """Each state's value, and its best available action as a one-hot column. With none available, both are zero."""
    open_ = 1 - tables.forbidden if tables.forbidden is not None else torch.ones_like(returns)
    ranked = torch.where(open_ > 0, returns, -math.inf)
    policy = torch.zeros_like(ranked).scatter(-2, ranked.argmax(-2, keepdim=True), 1) * open_
    return (policy * returns).sum(-2), policy
