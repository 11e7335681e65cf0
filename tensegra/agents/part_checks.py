"""A test for a part of your own, to run before you spend a night training it."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Int64
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from tensegra.agents.workspace import WorkspaceAgent
from tensegra.attention import IndexBinding, RuntimeGraph
from tensegra.batches import CPU, take
from tensegra.errors import InputError
from tensegra.rollout import Env, Episodes, Observation, Returns
from tensegra.rollout.loop import context_at
from tensegra.symbolic import Verdict
from tensegra.workspace import Binding, Policy
from tensegra.workspace.assembly import label_of
from tensegra.workspace.grounding import index_binding, token_edges
from tensegra.workspace.parts import is_local

_EPISODES, _MICROSTEPS, _PADDING = 4, 3, 3
_TOLERANCE = 1e-3

Outputs = list[tuple[str, Tensor]]
"""What the parts gave, in order: the role that is answerable for each `[batch, row, ...]` tensor, and the tensor."""


def check_parts(env: Env, agent: WorkspaceAgent) -> None:
    """Raise an `InputError` that names the first part of the agent to fail one of these checks. The agent is unchanged.

    - Shapes: each part gives what its protocol says, and nothing that is not finite.
    - Gradients: a finite one reaches every weight that is not frozen.
    - Padding: rows that are not present change nothing in the others.
    - Order: shuffling the rows shuffles the results, and changes nothing else.
    - Batch: an episode's results do not depend on the episodes beside it.
    - Reach: if every part is declared `Local`, a change in one row spreads only along the edges, one for each read.
    """
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        agent = deepcopy(agent).to(CPU).eval()
        for weight in agent.parameters():  # A layer that starts at zero would hide what comes before it.
            weight.data += 0.05 * torch.randn_like(weight)
        observation = _busy(env.observe(env.reset(Episodes.range(_EPISODES))))
        present, rows = observation.present, observation.present.shape[1]
        expected = _outputs(agent, observation)
        for role, output in expected:
            if output[present].isnan().any():
                raise InputError(f"{label_of(role, agent.parts[role])} gave NaN")

        def compare(shown: Observation, undo: Callable[[Tensor], Tensor], fault: str, episodes: slice) -> None:
            for (role, output), (_, changed) in zip(expected, _outputs(agent, shown), strict=True):
                before, after = (x[present[episodes]] for x in (output[episodes], undo(changed)))
                if not torch.allclose(before, after, rtol=_TOLERANCE, atol=_TOLERANCE):
                    raise InputError(f"{label_of(role, agent.parts[role])} {fault}")

        every, order = slice(None), torch.randperm(rows)
        compare(observation, lambda x: x, "gives other results when it is called again in evaluation mode", every)
        fault = "gives an episode other results in another batch; expected nothing to cross the batch axis"
        compare(take(observation, torch.tensor([1])), lambda x: x, fault, slice(1, 2))
        fault = "lets padding change the other rows; expected it to leave out those that are not `present`"
        compare(_padded(observation), lambda x: x[:, :rows], fault, every)
        fault = "depends on the order of the rows; expected a shuffle of them to shuffle its results, and no more"
        compare(_with_rows(observation, order), lambda x: x[:, order.argsort()], fault, every)
        if observation.graph is not None and all(map(is_local, agent.children())):
            _check_reach(agent, observation, expected)
        _check_gradients(agent.train(), observation)


def _check_reach(agent: WorkspaceAgent, observation: Observation, expected: Outputs) -> None:
    if sum(role == "attention" for role, _ in expected) > agent.config.depth * _MICROSTEPS:
        raise InputError(f"{label_of('cell', agent.cell)} says that it is local, but calls read more than once")
    present, edges = observation.present, token_edges(observation, _nearest(observation), inverses=True)
    first = reached = (torch.arange(present.shape[1]) == 0).expand_as(present)
    old = observation.returns
    returns = old and Returns(old.arrived | first, old.content + first[..., None])
    shown = replace(observation, features=observation.features + first[..., None], returns=returns)

    def spread(rows: Tensor) -> Tensor:
        return rows.flatten().index_fill(0, edges.query[rows.flatten()[edges.key]], True).view_as(rows)

    for (role, output), (_, changed) in zip(expected, _outputs(agent, shown), strict=True):
        reached = spread(reached) if role == "attention" else reached
        far = present & ~{"cell": reached, "attention": reached, "proposer": spread(reached)}.get(role, first)
        by_row = output.stride(1) > 0  # The stop logit is the whole episode's.
        if by_row and not torch.allclose(output[far], changed[far], rtol=_TOLERANCE, atol=_TOLERANCE):
            fault = "says that it is local, but a change in one row changes others that do not read it"
            raise InputError(f"{label_of(role, agent.parts[role])} {fault}")


def _check_gradients(agent: WorkspaceAgent, observation: Observation) -> None:
    ends = (x[observation.present] for role, x in _outputs(agent, observation) if role in ("proposer", "grounding"))
    loss = torch.stack([(x * torch.randn_like(x)).where(x.isfinite(), 0).sum() for x in ends]).sum()
    agent.zero_grad()
    if loss.requires_grad:
        loss.backward()
    # From the last part to the first, since one that cuts the gradient starves those before it too.
    for role in ("proposer", "cell", "attention", "encoder", "grounding", "perception"):
        part = agent.parts.get(role, nn.Identity())
        for name, weight in part.named_parameters():
            if weight.requires_grad and weight.grad is None:
                cause = "it is unused, or a later step detaches it"
                raise InputError(f"{label_of(role, part)}: no gradient reaches {name}; {cause}")
            if weight.grad is not None and not weight.grad.isfinite().all():
                raise InputError(f"{label_of(role, part)}: the gradient of {name} is not finite")


def _outputs(agent: WorkspaceAgent, observation: Observation) -> Outputs:
    outputs: Outputs = []

    def record(role: str, part: nn.Module, arguments: tuple[Any, ...], result: Any) -> Binding | None:
        if role == "attention":
            outputs.append(("cell", arguments[0]))
        outputs.extend((role, tensor) for tensor in _by_row(result, observation))
        return _nearest(observation) if role == "grounding" else None

    hooks = [part.register_forward_hook(partial(record, role)) for role, part in agent.parts.items()]
    memory, episodes = None, Episodes.range(len(observation.present))
    for microstep in range(_MICROSTEPS):
        memory = agent.act(observation, memory, context_at(episodes, microstep, CPU, explore=False)).memory
    for hook in hooks:
        hook.remove()
    return outputs


def _by_row(result: Any, observation: Observation) -> Iterator[Tensor]:
    """A part's result as tensors that hold no row's index, so that they can be compared across orders."""
    if isinstance(result, Binding):
        assert observation.graph is not None
        if observation.keys is not None:  # In a bound graph, an entity's index is a row's.
            yield from (side.dense(observation.graph.present.shape[1]) for side in (result.query, result.key))
            yield from result.logits
    elif isinstance(result, Policy):
        heads = result.parts()
        yield from (heads[name] for name in ("operation", "fit", "report", "hints", "readout") if name in heads)
        gate = heads.get("gate")  # A global gate's logits are not by row.
        yield gate if gate is not None and gate.shape == result.present.shape else result.gate.marginal()
        if result.pointer is not None:
            yield result.pointer.entropy()
        if result.pooled is not None:
            yield result.pooled[:, None].expand(*result.present.shape, -1)
        if result.stop is not None:
            yield result.stop[:, None].expand_as(result.present)
    else:
        yield result[0] if isinstance(result, tuple) else result


def _nearest(observation: Observation) -> Binding:
    """An untrained grounding binds nothing, which would leave the later parts no edge to be tested on."""
    assert observation.graph is not None
    if observation.keys is None:
        return index_binding(observation)
    match = normalize(observation.keys, dim=-1) @ normalize(observation.graph.keys, dim=-1).mT
    entity = match.masked_fill(~observation.graph.present[:, None], -2).argmax(-1, keepdim=True)
    side = IndexBinding(entity, observation.present[..., None].float())
    return Binding(side, side)


def _busy(first: Observation) -> Observation:
    """A first observation with verdicts and returns, as later ones have."""
    returns = first.returns
    if returns is not None:
        arrived = first.present & (torch.rand(first.present.shape) < 0.5)
        returns = Returns(arrived, torch.randn_like(returns.content) * arrived[..., None])
    return replace(first, verdicts=torch.randint(len(Verdict), first.present.shape), returns=returns)


def _padded(observation: Observation) -> Observation:
    """With copies of the first row as padding, whose features make sense to any perception."""
    rows = observation.present.shape[1]
    longer = _with_rows(observation, pad(torch.arange(rows), (0, _PADDING)))
    present, graph = pad(observation.present, (0, _PADDING)), longer.graph
    if graph is not None and observation.keys is None:
        graph = replace(graph, present=present)
    return replace(longer, present=present, graph=graph)


def _with_rows(observation: Observation, rows: Int64[Tensor, " row"]) -> Observation:
    by_row = vars(replace(observation, edge_features=None))
    fields: dict[str, Any] = {name: value[:, rows] for name, value in by_row.items() if isinstance(value, Tensor)}
    if (graph := observation.graph) is not None and observation.keys is None:  # A bound graph's entities move too.
        place = rows[: graph.present.shape[1]].argsort()
        entities = graph.keys[:, rows], graph.present[:, rows], graph.identities[:, rows]
        edges = place[graph.source], place[graph.target], graph.relation, graph.weight
        fields["graph"] = RuntimeGraph(*entities, *edges, graph.relation_names)
    returns = observation.returns and Returns(*(value[:, rows] for value in vars(observation.returns).values()))
    return replace(observation, **fields, returns=returns)
