"""Open-loop planning: score every sequence of actions, sharing the work of common prefixes."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.batches import batched
from tensegra.inference.arrays import Array, Scalar, check_size, whole_number
from tensegra.inference.batch import Batch
from tensegra.inference.choice import best_action
from tensegra.inference.filtering import infer, predict
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import DEFAULT_OBJECTIVE, Objective
from tensegra.inference.scoring import Scorer
from tensegra.inference.single import single_agent, single_index

MAX_HORIZON = 1000


def expected_free_energy(
    model: GenerativeModel, belief: Array, horizon: Scalar = 1, objective: Objective = DEFAULT_OBJECTIVE
) -> Float[Tensor, "*batch policy"]:
    """G of each of the `actions ** horizon` policies, first action slowest. Lower is better.

    A policy that takes an unavailable action scores infinity. With the default objective G is minus pymdp's score.
    """
    steps = whole_number("horizon", horizon, 1, MAX_HORIZON)
    if single := single_agent(model, belief, steps, objective):
        tree, vector = single
        return torch.from_numpy(tree.score(vector, objective.charge)[None])

    scorer = Scorer(model, objective)
    batch = Batch(model, belief, rows=scorer.rows)
    _check_plan(model, batch.size, steps)
    nodes, roots = batch.belief, batch.belief[0].shape[-1]

    def grow(children: Tensor) -> Tensor:
        """`[..., action, prefix × root]` to `[..., prefix, action, root]`."""
        return torch.unflatten(children, -1, (-1, roots)).transpose(-2, -3)

    total = None
    for level in range(steps):
        score = scorer.score(nodes)
        if level and (isinstance(scorer.discount, Tensor) or scorer.discount != 1):
            score = scorer.discount**level * score
        if (allowed := scorer.allowed(nodes)) is not None:
            score = score.masked_fill(~allowed, math.inf)
        total = (grow(score) if total is None else total.unsqueeze(-2) + grow(score)).flatten(-3, -2)
        if level + 1 < steps:
            nodes = [grow(after).flatten(-3) for after in scorer.tables.advance(nodes)]
    assert total is not None
    return batch.restore(total)


@batched
class Decision:
    belief: Float[Tensor, "*batch state"]
    expected_free_energy: Float[Tensor, "*batch policy"]
    action: Int[Tensor, "*batch"]


def decide(
    model: GenerativeModel,
    belief: Array,
    action: Array,
    observation: Array,
    horizon: Scalar = 1,
    objective: Objective = DEFAULT_OBJECTIVE,
    mixing: Scalar = 0.0,
) -> Decision:
    """One whole step from the last belief and action: `predict`, `infer`, `expected_free_energy`, `best_action`."""
    steps = whole_number("horizon", horizon, 1, MAX_HORIZON)
    if type(mixing) is float and 0 <= mixing <= 1 and (single := single_agent(model, belief, steps, objective)):
        tree, vector = single
        taken, seen = single_index(action, model.actions), single_index(observation, model.observations[0])
        if taken is not None and seen is not None:
            vector = tree.filter(vector, taken, seen, mixing)
            scores = tree.score(vector, objective.charge)
            best = np.array([int(scores.argmin()) // tree.stride])
            return Decision(torch.from_numpy(vector[None]), torch.from_numpy(scores[None]), torch.from_numpy(best))

    posterior = infer(model, predict(model, belief, action, mixing), observation, action)
    free_energy = expected_free_energy(model, posterior, steps, objective)
    return Decision(posterior, free_energy, best_action(model, free_energy))


def _check_plan(model: GenerativeModel, batch: int, horizon: int) -> None:
    groups = [*model.A_dependencies, *model.B_dependencies]
    if model.R is not None or model.available is not None:
        groups.append(tuple(range(len(model.states))))
    states = max(sum(model.states), *(math.prod(model.states[factor] for factor in group) for group in groups))
    check_size(
        f"a plan of {model.actions}^{horizon} policies (horizon {horizon}) for a batch of {batch}",
        batch * model.actions**horizon * (states + max(model.observations)),
        "shorten the horizon, split the batch, or plan closed-loop with leaf values",
    )
