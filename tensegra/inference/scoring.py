"""The expected free energy of one step, for every action at every node. Both planners are built on it."""

from collections.abc import Sequence
from functools import reduce

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import CACHE_ENTRIES, safe_log
from tensegra.inference.batch import joint
from tensegra.inference.joining import joined, spread_A, spread_B
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective
from tensegra.inference.tables import Tables, apply, emit

# An action is available when the belief puts no more than this on states that forbid it.
NEGLIGIBLE = 1e-6


class Scorer:
    """A model and an objective, prepared for one plan. With `join`, nodes are beliefs over the joint states."""

    def __init__(self, model: GenerativeModel, objective: Objective, join: bool = False) -> None:
        self.model = joined(model) if join else model
        self.tables = Tables.of(self.model)
        self.beta, self.discount = objective.curiosity, objective.gamma
        self.curious = isinstance(self.beta, Tensor) or self.beta != 0
        self.charge = objective.charge_for(model)
        self.rows = [len(self.charge)] if self.charge is not None and self.charge.ndim == 2 else []
        self.novel_A: list[Tensor] = []
        self.novel_B: list[Tensor] = []
        if (counts := objective.novelty) is not None:
            if [x.shape for x in counts.model.A + counts.model.B] != [x.shape for x in model.A + model.B]:
                raise InputError(f"novelty holds counts for {counts.model}, but the plan is for {model}")
            tables, spread = Tables.of(model), self.model is not model
            if counts.a:
                gains = tables.like_A([gain.to(model.A[0]) for gain in counts.novelty("a")])
                self.novel_A = spread_A(model, gains) if spread else gains
            if counts.b:
                gains = tables.like_B([gain.to(model.A[0]) for gain in counts.novelty("b")])
                self.novel_B = [reduce(torch.add, spread_B(model, gains))] if spread else gains

    def score(self, belief: Sequence[Tensor]) -> Float[Tensor, "... action node"]:
        # Folding B into A costs as much as scoring one node for each state.
        foldable = len(belief) == 1 and not self.novel_A and not self.novel_B
        score = (
            self.folded(belief[0]) if foldable and belief[0].shape[-1] >= belief[0].shape[-2] else self.plain(belief)
        )
        return score if self.charge is None else score + self.charge.unsqueeze(-1)

    def allowed(self, belief: Sequence[Tensor]) -> Bool[Tensor, "... action node"] | None:
        if self.tables.forbidden is None:
            return None
        return self.tables.forbidden @ joint(belief, range(len(belief))) <= NEGLIGIBLE

    def plain(self, belief: Sequence[Tensor]) -> Float[Tensor, "... action node"]:
        """Term by term, from the predicted states."""
        model, tables = self.model, self.tables
        after = tables.advance(belief)
        flat = [marginal.flatten(-2) for marginal in after]
        gains = []
        for modality, parents in enumerate(model.A_dependencies):
            states = joint(flat, parents).unflatten(-1, (model.actions, -1))
            outcome = emit(tables.likelihoods[modality], states)
            worth = model.C[modality][..., None, None]
            if self.curious:
                worth = worth - self.beta * safe_log(outcome)
                gains.append(-self.beta * emit(tables.ambiguities[modality], states).squeeze(-3))
            if self.novel_A:
                worth = worth + emit(self.novel_A[modality], states)
            gains.append((outcome * worth).sum(-3))
        for factor, gain in enumerate(self.novel_B):
            gains.append((after[factor] * apply(gain, joint(belief, model.B_dependencies[factor]))).sum(-3))
        if tables.reward is not None:
            gains.append(tables.reward @ joint(belief, range(len(belief))))
        return -reduce(torch.add, gains)

    def folded(self, belief: Float[Tensor, "... state node"]) -> Tensor:
        """With one factor, every term but H[p(o)] is linear in the belief, and so is p(o): no states are predicted."""
        if not self.curious:
            return -self.tables.payoff @ belief
        score = (self.beta * self.tables.ambiguity - self.tables.payoff) @ belief
        for outcomes in self.tables.outcomes:
            term = negentropy(outcomes, belief)
            score = score + self.beta * term if isinstance(self.beta, Tensor) else score.add(term, alpha=self.beta)
        return score


def negentropy(outcomes: Tensor, belief: Tensor) -> Float[Tensor, "... action node"]:
    """Σ_o p ln p, for p = `[..., observation, action, state]` times `[..., state, node]`, with p above 0."""
    table, (observations, actions, states) = outcomes.flatten(-3, -2), outcomes.shape[-3:]
    entries = observations * actions * belief.numel() // states
    learning = torch.is_grad_enabled() and (table.requires_grad or belief.requires_grad)
    if learning or entries <= CACHE_ENTRIES or not belief.is_cpu:
        outcome = table @ belief
        return torch.unflatten(outcome * outcome.log(), -2, (observations, actions)).sum(-3)

    # Pieces are runs of nodes under a shared model, or else runs of rows.
    axis = -1 if belief.ndim == 2 else 0
    size = max(CACHE_ENTRIES * belief.shape[axis] // entries, 16 if belief.ndim == 2 else 1)
    size = 1 << (size.bit_length() - 1)
    beliefs = belief.split(size, axis)
    tables = [table] * len(beliefs) if belief.ndim == 2 else table.expand(len(belief), -1, -1).split(size)
    outcome, terms, pieces = belief.new_empty(0), belief.new_empty(0), []
    for left, right in zip(tables, beliefs, strict=True):
        if outcome.shape[axis] != right.shape[axis]:
            outcome, terms = belief.new_empty(2, *left.shape[:-1], right.shape[-1])
            by_observation = terms.unflatten(-2, (observations, actions))
        torch.log(torch.matmul(left, right, out=outcome), out=terms).mul_(outcome)
        pieces.append(by_observation.sum(-3))
    return torch.cat(pieces, axis)
