"""Closed-loop planning: branch on observations too, so that later actions can use what earlier ones reveal."""

import math

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, Scalar, check_size
from tensegra.inference.batch import Batch, joint, pick
from tensegra.inference.leaves import LeafValues
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import DEFAULT_OBJECTIVE, Objective, Scorer
from tensegra.inference.tables import emit
from tensegra.options import whole_number

MAX_DEPTH = 100
# The tree is searched depth first, in pieces of about this many numbers.
PIECE_ENTRIES = 2**21
# Less likely observations are not followed. It is above what the floor on beliefs can add up to.
UNLIKELY = 1e-12


def closed_loop_free_energy(
    model: GenerativeModel,
    belief: Array,
    depth: Scalar = 1,
    objective: Objective = DEFAULT_OBJECTIVE,
    leaves: LeafValues | None = None,
) -> Float[Tensor, "*batch action"]:
    """G of each action, acting best after every observation: G(q, u) = g(q, u) + γ E_o min_u' G(q', u').

    After `depth` actions, G is minus the `leaves`, or 0 without any; depth 0 reads the leaves alone. An unavailable
    action scores infinity, and a belief with no available action ends the episode. Where preferences vary with
    time, the leaves should be those of `model.later(depth)`. Only observations that can occur are followed, so on a
    GPU the host waits at each level for their number.
    """
    steps = whole_number("depth", depth, 0, MAX_DEPTH)
    if steps == 0 and leaves is None:
        raise InputError("depth 0 reads the leaf values alone: pass leaves, or a depth of at least 1")
    search = _Search(Scorer(model, objective, join=True), None if leaves is None else leaves.for_model(model))
    rows = [] if search.leaves is None else search.leaves.vectors[0].shape[:-2]
    batch = Batch(model, belief, rows=[*search.scorer.rows, *rows])
    roots = joint(batch.belief, range(len(batch.belief)))

    # Memory grows with the batch only when the tree is kept for a backward pass.
    inputs = [roots, objective.charge, objective.gamma, objective.epistemic_weight, *(leaves.vectors if leaves else ())]
    learning = not model.constant or any(isinstance(x, Tensor) and x.requires_grad for x in inputs)
    kept = batch.size if learning and torch.is_grad_enabled() else 1
    search.check(steps, kept)
    return batch.restore(search.free_energy(roots, steps))


def check_plan(model: GenerativeModel, depth: int, objective: Objective, leaves: LeafValues | None) -> None:
    """Refuse a search that is too large for memory, without starting it."""
    _Search(Scorer(model, objective, join=True), None if leaves is None else leaves.for_model(model)).check(depth, 1)


class _Search:
    def __init__(self, scorer: Scorer, leaves: LeafValues | None) -> None:
        self.scorer, self.leaves, self.model = scorer, leaves, scorer.model
        self.plans = sum(plans.shape[-2] for plans in leaves.vectors) if leaves else 0

    def check(self, depth: int, kept: int) -> None:
        check_size(
            f"a closed-loop plan of depth {depth}" + (f" with gradients for a batch of {kept}" if kept > 1 else ""),
            kept * self.entries(depth),
            "lower the depth, and let leaf values stand for the rest",
        )

    def entries(self, depth: int) -> int:
        """An upper bound on the numbers in the last level of one belief's tree."""
        levels = depth if self.leaves else depth - 1
        width = self.plans + self.model.states[0] if self.leaves else self._width(1)
        if levels == 0:
            return width
        possible = self.scorer.tables.joint_likelihood.amax(-1) > 0  # [..., observation, action]
        branches = int(possible.sum((-1, -2)).max()) * self.model.actions // possible.shape[-1]
        return int(branches**levels * width)

    def free_energy(self, nodes: Float[Tensor, "... state node"], depth: int, step: int = 0) -> Tensor:
        """`[..., action, node]`, for nodes that are `step` steps from now."""
        size = max(PIECE_ENTRIES // (math.prod(nodes.shape[:-2]) * self._width(depth)), 1)
        pieces = [self._expand(piece, depth, step) for piece in nodes.split(size, -1)]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, -1)

    def _width(self, depth: int) -> int:
        """The numbers that expanding one node takes."""
        (states,), actions = self.model.states, self.model.actions
        if depth == 0:
            return self.plans + states
        if depth == 1 and self.leaves is None:
            return actions * (states + max(self.model.observations))
        return actions * states * math.prod(self.model.observations)

    def _expand(self, nodes: Tensor, depth: int, step: int) -> Tensor:
        allowed = self.scorer.allowed([nodes])
        if depth == 0:
            assert self.leaves is not None
            score = -self.leaves.by_action(nodes)
        else:
            score = self.scorer.score([nodes], step)
            if depth > 1 or self.leaves is not None:
                score = score + self.scorer.discount * self._future(nodes, allowed, depth - 1, step + 1)
        return score if allowed is None else score.masked_fill(~allowed, math.inf)

    def _future(self, nodes: Tensor, allowed: Tensor | None, depth: int, step: int) -> Float[Tensor, "... action node"]:
        """E_o min G over the children of each node and action, visiting only those that can occur."""
        tables, count = self.scorer.tables, nodes.shape[-1]
        (prior,) = tables.advance([nodes])
        likelihood = tables.joint_likelihood
        chance = emit(likelihood, prior)  # [..., observation, action, node]
        live = chance > UNLIKELY if allowed is None else (chance > UNLIKELY) & allowed.unsqueeze(-3)
        branch = _first_true(live.flatten(-3)).unsqueeze(-2)
        if branch.shape[-1] == 0:
            return torch.zeros_like(chance[..., 0, :, :])

        parent = branch % (self.model.actions * count)
        columns = likelihood.expand(*likelihood.shape[:-2], self.model.actions, -1).flatten(-3, -2).mT
        weight = (chance * live).flatten(-3).unsqueeze(-2).gather(-1, branch)
        children = pick(prior.flatten(-2), parent) * pick(columns, branch // count)
        if depth or allowed is not None:
            # Rows are padded with dead branches. They weigh nothing, but must still be valid beliefs.
            children = torch.where(weight > 0, children / weight.clamp_min(UNLIKELY), 1 / children.shape[-2])
            least = self.free_energy(children, depth, step).amin(-2, keepdim=True)
            best = weight * least.nan_to_num(math.nan, posinf=0)
        else:
            # Leaf values scale with the belief, so unnormalised children come out already weighted.
            best = self.free_energy(children, 0).amin(-2, keepdim=True)
        total = best.new_zeros(*best.shape[:-1], self.model.actions * count).scatter_add(-1, parent, best)
        return total.reshape(*best.shape[:-2], self.model.actions, count)


def _first_true(live: Bool[Tensor, "... branch"]) -> Int[Tensor, "... kept"]:
    """The indices of the true entries, each row padded with false ones to the length of the longest."""
    if live.ndim == 1:
        return live.nonzero().squeeze(-1)
    return live.argsort(dim=-1, descending=True, stable=True)[:, : int(live.sum(-1).max())]
