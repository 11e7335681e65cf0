"""The expected free energy of one step: its settings, and its value for every action at every node of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, Scalar, as_tensor, check_finite, placed, safe_log, scalar
from tensegra.inference.batch import joint
from tensegra.inference.dirichlet import Dirichlet
from tensegra.inference.model import GenerativeModel
from tensegra.inference.tables import Tables, apply, emit, joined, spread_A, spread_B

# An action is available when the belief puts no more than this on states that forbid it.
NEGLIGIBLE = 1e-6


@dataclass(frozen=True, eq=False)
class Objective:
    """What a plan is scored by, beyond the model's own preferences and rewards.

    G = Σ_τ γ^(τ−1) [−(C_τ · p(o) + E R + β · information + novelty) + cost(u) + loop_penalty(u)]

    Attributes:
        discount: γ, from 0 to 1.
        beta: The weight of information about the hidden state, H[p(o)] − E_s H[A[:, s]].
        cost: `[action]` or `[row, action]`, charged each time the action is taken.
        loop_penalty: Like `cost`, for actions that have been repeated to no effect.
        novelty: Counts over A and B. If given, a plan earns what it would teach about them.
    """

    discount: Scalar = 1.0
    beta: Scalar = 1.0
    cost: Array | None = None
    loop_penalty: Array | None = None
    novelty: Dirichlet | None = None

    gamma: Tensor | float = field(init=False, repr=False)
    epistemic_weight: Tensor | float = field(init=False, repr=False)
    charge: Tensor | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        charges = _charges(cost=self.cost, loop_penalty=self.loop_penalty)
        object.__setattr__(self, "gamma", scalar("discount", self.discount, 0, 1))
        object.__setattr__(self, "epistemic_weight", scalar("beta", self.beta, 0))
        object.__setattr__(self, "charge", reduce(torch.add, charges) if charges else None)

    def charge_for(self, model: GenerativeModel) -> Float[Tensor, "... action"] | None:
        """Cost and loop penalty together, in the model's precision and on its device."""
        if self.charge is None:
            return None
        if self.charge.shape[-1] != model.actions:
            expected = f"[{model.actions}] or [rows, {model.actions}]"
            raise InputError(f"cost or loop_penalty has shape {list(self.charge.shape)}, expected {expected}")
        return placed(self.charge, model.device, model.dtype)


def _charges(**given: Array | None) -> list[Tensor]:
    charges = {name: as_tensor(name, value) for name, value in given.items() if value is not None}
    widest = max((charge.shape for charge in charges.values()), key=len, default=())
    for name, charge in charges.items():
        if charge.ndim not in (1, 2):
            raise InputError(f"{name} has shape {list(charge.shape)}, expected [actions] or [rows, actions]")
        if charge.shape != widest[-charge.ndim :]:
            raise InputError(f"{name} has shape {list(charge.shape)}, expected {list(widest)} like the other charges")
        check_finite(name, charge)
    return list(charges.values())


DEFAULT_OBJECTIVE = Objective()


class Scorer:
    """A model and an objective, prepared for one plan. With `join`, nodes are beliefs over the joint states."""

    def __init__(self, model: GenerativeModel, objective: Objective, join: bool = False) -> None:
        self.model = joined(model) if join else model
        self.tables = Tables.of(self.model)
        self.beta, self.discount = objective.epistemic_weight, objective.gamma
        self.epistemic = isinstance(self.beta, Tensor) or self.beta != 0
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

    def score(self, belief: Sequence[Tensor], step: int = 0) -> Float[Tensor, "... action node"]:
        """G of each action at each node, `step` steps from now, for beliefs `[..., state, node]` by factor."""
        # Folding B into A costs as much as scoring one node for each state.
        foldable = len(belief) == 1 and not self.novel_A and not self.novel_B
        fold = foldable and belief[0].shape[-1] >= belief[0].shape[-2]
        score = self.folded(belief[0], step) if fold else self.plain(belief, step)
        return score if self.charge is None else score + self.charge.unsqueeze(-1)

    def allowed(self, belief: Sequence[Tensor]) -> Bool[Tensor, "... action node"] | None:
        """Which actions are available at each node; None if all always are."""
        if self.tables.forbidden is None:
            return None
        return self.tables.forbidden @ joint(belief, range(len(belief))) <= NEGLIGIBLE

    def plain(self, belief: Sequence[Tensor], step: int = 0) -> Float[Tensor, "... action node"]:
        """Term by term, from the predicted states."""
        model, tables = self.model, self.tables
        after = tables.advance(belief)
        flat = [marginal.flatten(-2) for marginal in after]
        gains, preferences = [], model.preferences(step)
        for modality, parents in enumerate(model.A_dependencies):
            states = joint(flat, parents).unflatten(-1, (model.actions, -1))
            outcome = emit(tables.likelihoods[modality], states)
            worth = preferences[modality][..., None, None]
            if self.epistemic:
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

    def folded(self, belief: Float[Tensor, "... state node"], step: int = 0) -> Tensor:
        """With one factor, every term but H[p(o)] is linear in the belief, and so is p(o): no states are predicted."""
        if not self.epistemic:
            return -self.tables.payoff(step) @ belief
        score = (self.beta * self.tables.ambiguity - self.tables.payoff(step)) @ belief
        for outcomes in self.tables.outcomes:
            outcome = apply(outcomes, belief)
            term = (outcome * outcome.log()).sum(-3)
            score = score + self.beta * term if isinstance(self.beta, Tensor) else score.add(term, alpha=self.beta)
        return score
