"""Open-loop planning over every sequence of actions, and the choice of an action from any planner's scores."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.inference.arrays import Array, Scalar, as_tensor, check_size, placed, scalar
from tensegra.inference.batch import Batch
from tensegra.inference.compiled import compiled_step
from tensegra.inference.filtering import evidence_nodes, infer_nodes, predict_nodes
from tensegra.inference.launch import Results
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import DEFAULT_OBJECTIVE, Objective, Scorer
from tensegra.options import whole_number

MAX_HORIZON = 1000
# A log-probability whose exponential is exactly 0, but which keeps p · ln p and its gradient finite.
IMPOSSIBLE = -1e30


def expected_free_energy(
    model: GenerativeModel, belief: Array, horizon: Scalar = 1, objective: Objective = DEFAULT_OBJECTIVE
) -> Float[Tensor, "*batch policy"]:
    """Open-loop planning: the expected free energy G of every sequence of `horizon` actions. Lower is better.

    Args:
        belief: `[*batch, state]`, with the factors side by side.
        objective: With the default, G is minus pymdp's policy score.

    Returns:
        One score for each of the `actions ** horizon` policies, first action slowest. A policy that takes an
        unavailable action scores infinity.

    On the CPU, a small model takes a compiled kernel, as in `decide`. `compiled.py` says when.
    """
    steps = whole_number("horizon", horizon, 1, MAX_HORIZON)
    arguments = model, belief, (), steps, objective, 0.0
    return (compiled_step(_plain_step, *arguments) or _plain_step(*arguments))[0]


@batched
class Decision:
    """What `decide` gives: the posterior, G of every policy under it, and the first action of the best."""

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
    """One whole step: `predict`, `infer`, `expected_free_energy` and `best_action`, faster than the four calls.

    `belief` is the last posterior, `action` the one taken since, and `observation` what followed it.
    """
    steps = whole_number("horizon", horizon, 1, MAX_HORIZON)
    happened = action, observation
    found = compiled_step(_plain_step, model, belief, happened, steps, objective, mixing)
    scores, posterior, best = found or _plain_step(model, belief, happened, steps, objective, mixing)
    return Decision(posterior, scores, best)


def _plain_step(
    model: GenerativeModel,
    belief: Array,
    happened: tuple[Array, ...],
    horizon: int,
    objective: Objective,
    mixing: Scalar,
) -> Results:
    """Filter what `happened`, an action and an observation or nothing, and plan: on any model and any device."""
    scorer = Scorer(model, objective)
    batch = Batch(model, belief, rows=scorer.rows)
    _check_plan(model, batch.size, horizon)
    if not happened:
        return (batch.restore(_expand(scorer, batch.belief, horizon)),)
    taken, seen = batch.read_action(happened[0]), batch.read_observation(happened[1])
    prior = predict_nodes(scorer.tables, batch.belief, taken, mixing)
    posterior = infer_nodes(model, prior, evidence_nodes(scorer.tables, seen, taken))
    scores = _expand(scorer, posterior, horizon)
    best = batch.restore(torch.unflatten(scores, -2, (model.actions, -1)).amin(-2)).argmin(-1)
    return batch.restore(scores), batch.restore_belief(posterior), best


def _expand(scorer: Scorer, nodes: list[Tensor], horizon: int) -> Float[Tensor, "... policy root"]:
    """Grow the prefix tree a level at a time. Within a level, nodes are ordered by prefix and then by root."""
    roots = nodes[0].shape[-1]

    def by_prefix(children: Tensor) -> Tensor:
        """`[..., action, node]` to `[..., prefix, action, root]`."""
        return torch.unflatten(children, -1, (-1, roots)).transpose(-2, -3)

    total = nodes[0].new_zeros(1, 1)
    for level in range(horizon):
        if level:
            nodes = [by_prefix(after).flatten(-3) for after in scorer.tables.advance(nodes)]
        score = scorer.score(nodes, level)
        if level and (isinstance(scorer.discount, Tensor) or scorer.discount != 1):
            score = scorer.discount**level * score
        if (allowed := scorer.allowed(nodes)) is not None:
            score = score.masked_fill(~allowed, math.inf)
        total = (total.unsqueeze(-2) + by_prefix(score)).flatten(-3, -2)
    return total


def _check_plan(model: GenerativeModel, batch: int, horizon: int) -> None:
    check_size(
        f"a plan of {model.actions}^{horizon} policies (horizon {horizon}) for a batch of {batch}",
        batch * model.actions**horizon * model.layout.widest,
        "shorten the horizon, split the batch, or plan closed-loop with leaf values",
    )


def best_action(model: GenerativeModel, free_energy: Array, available: Array | None = None) -> Int[Tensor, "*batch"]:
    """The first action of the best policy among those that start with an `available` action. Ties go to the lowest."""
    scores, mask = _by_first_action(model, free_energy, available)
    best = scores.amin(-1)
    if mask is not None:
        best = best.clamp_max(-IMPOSSIBLE).masked_fill(~mask, math.inf)
    return best.argmin(-1)


def action_log_probabilities(
    model: GenerativeModel, free_energy: Array, precision: Scalar = 1.0, available: Array | None = None
) -> Float[Tensor, "*batch action"]:
    """softmax(−precision · G) over policies, summed over those with the same first action.

    A row with no finite score is uniform over its available actions, or over all if it has none.
    """
    scores, mask = _by_first_action(model, free_energy, available)
    barred = scores.isposinf()
    logits = -scalar("precision", precision, 0, validate=model.validate) * scores.masked_fill(barred, 0)
    logits = logits.masked_fill(barred, IMPOSSIBLE).logsumexp(-1)
    if mask is not None:
        logits = logits.masked_fill(~mask, 2 * IMPOSSIBLE)
    return logits.log_softmax(-1)


def _by_first_action(
    model: GenerativeModel, free_energy: Array, available: Array | None
) -> tuple[Tensor, Tensor | None]:
    scores = as_tensor("free_energy", free_energy)
    if scores.ndim == 0 or scores.shape[-1] == 0 or scores.shape[-1] % model.actions:
        raise InputError(f"free_energy has shape {list(scores.shape)}, expected [batch, {model.actions} ** horizon]")
    scores = scores.to(dtype=model.dtype).unflatten(-1, (model.actions, -1))
    if available is None:
        return scores, None
    mask = placed(as_tensor("available", available), scores.device, torch.bool)
    if mask.shape not in (scores.shape[:-1], (model.actions,)):
        raise InputError(f"available has shape {list(mask.shape)}, expected {list(scores.shape[:-1])}")
    return scores, mask
