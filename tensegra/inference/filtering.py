"""Beliefs over time: predict through an action, condition on an observation, and score the result."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.inference.arrays import ITERATIONS, Array, Scalar, as_tensor, is_listed, safe_log, scalar
from tensegra.inference.batch import Batch, for_action, pick
from tensegra.inference.compiled import compiled_sequence
from tensegra.inference.launch import Results
from tensegra.inference.model import GenerativeModel
from tensegra.inference.tables import Tables, apply
from tensegra.options import whole_number


def predict(
    model: GenerativeModel, belief: Array, action: Array, mixing: Scalar = 0.0
) -> Float[Tensor, "*batch state"]:
    """The prior after an action: (1 − α) B_u q + α / K, for K states.

    Args:
        belief: q, `[*batch, state]`, with the factors side by side.
        action: u, integers `[*batch]`, or one for the whole batch.
        mixing: α, the share of a uniform belief.
    """
    batch = Batch(model, belief)
    return batch.restore_belief(predict_nodes(Tables.of(model), batch.belief, batch.read_action(action), mixing))


def infer(
    model: GenerativeModel, prior: Array, observation: Array, action: Array | None = None, iterations: int = ITERATIONS
) -> Float[Tensor, "*batch state"]:
    """The posterior after an observation: softmax(ln A[o] + ln prior).

    Args:
        prior: `[*batch, state]`, with the factors side by side.
        observation: Integers `[*batch]` or `[*batch, modality]`; or distributions `[*batch, observation]`, which
            weigh ln A.
        action: The one just taken. Only an action-dependent likelihood needs it.
        iterations: Of pymdp's mean-field update from a uniform start, for factors that share a modality.
    """
    batch = Batch(model, prior, "prior")
    evidence = _read_evidence(Tables.of(model), batch, observation, action)
    return batch.restore_belief(infer_nodes(model, batch.belief, evidence, whole_number("iterations", iterations, 1)))


def variational_free_energy(
    model: GenerativeModel, posterior: Array, prior: Array, observation: Array, action: Array | None = None
) -> Float[Tensor, "*batch"]:
    """KL(q ‖ prior) − E_q ln A[o]: at least the surprise −ln P(o), and equal to it at the exact posterior."""
    batch = Batch(model, posterior, "posterior")
    evidence = _read_evidence(Tables.of(model), batch, observation, action)
    return batch.restore(_free_energy(model, batch.belief, batch.read_belief("prior", prior), evidence)).squeeze(-1)


@batched
class Filtered:
    """What `filter_sequence` gives: the posterior and the variational free energy at each time."""

    belief: Float[Tensor, "batch time state"]
    free_energy: Float[Tensor, "batch time"]


def filter_sequence(
    model: GenerativeModel, observations: Array, actions: Array, mixing: Scalar = 0.0, *, start: Array | None = None
) -> Filtered:
    """Filter `[batch, time]` observations from D. With one factor, the free energies sum to −ln P(observations).

    `actions` is `[batch, time − 1]` when an observation comes first, and `[batch, time]` when an action does. `start`
    is a belief `[batch, state]` to go on from in place of D, as after an earlier part of the same episodes.

    On the CPU, a small model filters tensors of indices in one call of a compiled kernel, and one more gives the
    gradient of the whole sequence. `compiled.py` says when.
    """
    arguments = model, observations, actions, mixing, start
    return Filtered(*(compiled_sequence(_plain_sequence, *arguments) or _plain_sequence(*arguments)))


def _plain_sequence(
    model: GenerativeModel, observations: Array, actions: Array, mixing: Scalar, start: Array | None
) -> Results:
    listed = is_listed(observations, len(model.observations))
    given: Any = observations if listed else [observations]
    streams, taken = [as_tensor("observations", stream) for stream in given], as_tensor("actions", actions)
    shapes = [list(stream.shape) for stream in streams]
    if len({tuple(shape[:2]) for shape in shapes}) != 1 or len(shapes[0]) < 2 or 0 in shapes[0]:
        raise InputError(f"observations must all lead with the same [batch, time], got {shapes}")
    rows, steps = shapes[0][:2]
    if listed and len(streams) != len(model.observations):
        raise InputError(
            f"observations needs one entry for each modality: expected {len(model.observations)}, got {len(streams)}"
        )
    taken = taken.squeeze(2) if taken.ndim == 3 else taken
    if taken.shape not in ((rows, steps - 1), (rows, steps)):
        raise InputError(f"actions has shape {list(taken.shape)}, expected {[rows, steps - 1]} or {[rows, steps]}")

    batch, tables = Batch(model, model.initial_belief(rows) if start is None else start, "start"), Tables.of(model)
    belief, beliefs, energies = batch.belief, [], []
    for time, action in enumerate([None] * (steps - taken.shape[1]) + list(taken.unbind(1))):
        observation = [stream[:, time] for stream in streams] if len(streams) > 1 else streams[0][:, time]
        prior = belief if action is None else predict_nodes(tables, belief, batch.read_action(action), mixing)
        evidence = _read_evidence(tables, batch, observation, action)
        belief = infer_nodes(model, prior, evidence)
        beliefs.append(batch.restore_belief(belief))
        energies.append(batch.restore(_free_energy(model, belief, prior, evidence)).squeeze(-1))
    return torch.stack(beliefs, 1), torch.stack(energies, 1)


def predict_nodes(tables: Tables, belief: Sequence[Tensor], action: Tensor, mixing: Scalar) -> list[Tensor]:
    """`predict` in the engine's layout, `[..., state, node]` for each factor."""
    share = scalar("mixing", mixing, 0, 1, validate=tables.model.validate)
    prior = tables.advance_by(belief, action)
    if isinstance(share, Tensor) or share:
        return [(1 - share) * marginal + share / marginal.shape[-2] for marginal in prior]
    return prior


def evidence_nodes(tables: Tables, observation: Sequence[Tensor], action: Tensor | None) -> list[Tensor]:
    """ln A[o] for each modality, `[..., parents, node]`."""
    taken = action if tables.model.action_dependent else None
    evidence = []
    for table, seen in zip(tables.log_likelihoods, observation, strict=True):
        if seen.is_floating_point():
            options = apply(table, seen)
            evidence.append(options.squeeze(-2) if taken is None else for_action(options, taken))
        else:
            evidence.append(pick(table.flatten(-2), seen if taken is None else taken * table.shape[-1] + seen))
    return evidence


def infer_nodes(
    model: GenerativeModel, prior: Sequence[Tensor], evidence: Sequence[Tensor], iterations: int = ITERATIONS
) -> list[Tensor]:
    """`infer` in the engine's layout, from what `evidence_nodes` gave."""
    settled = [safe_log(marginal) for marginal in prior]
    coupled = []
    for table, parents in zip(evidence, model.A_dependencies, strict=True):
        if len(parents) == 1:
            settled[parents[0]] = settled[parents[0]] + table
        else:
            coupled.append((table, parents))
    if not coupled:
        return [logits.softmax(-2) for logits in settled]

    posterior = [torch.full_like(logits, 1 / logits.shape[-2]) for logits in settled]
    for _ in range(iterations):
        totals = list(settled)
        for table, parents in coupled:
            for factor in parents:
                totals[factor] = totals[factor] + _average(table, posterior, parents, keep=factor)
        posterior = [logits.softmax(-2) for logits in totals]
    return posterior


def _free_energy(
    model: GenerativeModel, posterior: Sequence[Tensor], prior: Sequence[Tensor], evidence: Sequence[Tensor]
) -> Float[Tensor, "... 1 node"]:
    terms = [(q * (safe_log(q) - safe_log(p))).sum(-2, keepdim=True) for q, p in zip(posterior, prior, strict=True)]
    terms += [-_average(table, posterior, on) for table, on in zip(evidence, model.A_dependencies, strict=True)]
    return reduce(torch.add, terms)


def _read_evidence(tables: Tables, batch: Batch, observation: Array, action: Array | None) -> list[Tensor]:
    if batch.model.action_dependent and action is None:
        raise InputError("this model's likelihood depends on the action just taken: pass action")
    taken = batch.read_action(action) if batch.model.action_dependent else None
    return evidence_nodes(tables, batch.read_observation(observation), taken)


def _average(evidence: Tensor, belief: Sequence[Tensor], parents: Sequence[int], keep: int | None = None) -> Tensor:
    """Average `[..., parents, node]` under the belief, over every factor but `keep`."""
    inner = evidence.shape[-2]
    for factor in parents:
        size = belief[factor].shape[-2]
        inner //= size
        if factor != keep:
            spread = evidence.unflatten(-2, (-1, size, inner))
            evidence = (spread * belief[factor][..., None, :, None, :]).sum(-3).flatten(-3, -2)
    return evidence
