"""Unfold the learned model into the graph of the public states that it believes a task can reach."""

from dataclasses import dataclass

import numpy as np
import torch
from einops import einsum, rearrange
from jaxtyping import Bool, Float, Int64
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from .model import OneStepModel
from .task_graph import TaskGraph
from .task_sequence import TaskModel

UNLIKELY = 0.01
"""An outcome less likely than this is planned as impossible."""
MAX_STEPS = 64
# Heads are evaluated on about this many pairs of a state and a set of parameters at a time.
_PAIRS = 4096


def number(bits: Bool[Tensor, "*batch bit"]) -> Int64[Tensor, "*batch"]:
    """The bits as one integer, the first lowest."""
    return (bits * 2 ** torch.arange(bits.shape[-1], device=bits.device)).sum(-1)


def _bits(numbers: Int64[Tensor, "*batch"], count: int) -> Bool[Tensor, "*batch bit"]:
    return (numbers[..., None] >> torch.arange(count)) & 1 == 1


@dataclass(frozen=True, eq=False)
class _Contexts:
    """The states that one operation's heads can tell apart. Sparse heads have few."""

    state: Bool[Tensor, "context variable"]
    possible: Bool[Tensor, "context hidden outcome 2"]
    """Whether each outcome can be false, and whether it can be true."""


class Unfolding:
    """The graph, which all episodes share, and the way from an episode's parameters to its numbers. On the CPU."""

    def __init__(self, model: OneStepModel, max_states: int) -> None:
        self.model, actions = model, len(model.operations)
        outcomes = len(model.vocabulary.outcomes)
        self._joint = _bits(torch.arange(2**outcomes), outcomes)
        self._read = number(model.outcome_state.kept.unflatten(0, (actions, outcomes)).any(1))
        self._possible: list[dict[int, Tensor]] = [{} for _ in range(actions)]

        keys, successor, ends = self._explore(max_states)
        self.states = _bits(keys, len(model.start))
        starts = torch.cat([keys.new_zeros(1), successor[ends & (successor >= 0)]]).unique()
        successor = torch.where(ends & (successor >= 0), len(keys) + torch.searchsorted(starts, successor), successor)
        successor = _without_cycles(successor)

        self._contexts: list[_Contexts] = []
        context = torch.zeros(len(keys), actions, dtype=torch.long)
        for action in range(actions):
            seen, place = (keys & self._read[action]).unique(return_inverse=True)
            context[:, action] = place + sum(len(earlier.state) for earlier in self._contexts)
            self._contexts.append(_Contexts(_bits(seen, len(model.start)), self._outcomes(action, seen)))
        entry = context[..., None] * len(self._joint) + torch.arange(len(self._joint))
        self._entries, entry = entry.where(successor >= 0, 0).unique(return_inverse=True)
        self.graph = TaskGraph(successor, entry, context, starts)
        self.model_flops = model.flops(sum(len(contexts.state) for contexts in self._contexts))
        self.locate_flops = 2 * self.states.numel()

    def locate(self, state: Bool[Tensor, "row variable"]) -> Int64[Tensor, " row"]:
        """Each state's node. One that the model did not foresee is taken for the nearest that it did."""
        return ((2.0 * state - 1) @ (2.0 * self.states - 1).T).argmax(1)

    def task_model(self, parameters: Float[Tensor, "row parameter"]) -> TaskModel:
        chances, payoffs = [], []
        for action, (base, added) in enumerate(zip(*self.model.reward_terms(parameters), strict=True)):
            contexts = self._contexts[action]
            true = self._chances(action, parameters, contexts.state)
            true = (true * contexts.possible[..., 1]).where(contexts.possible[..., 0], 1)
            chances.append(true)
            payoffs.append(base[:, None] + einsum(true, added, "r c h o, r o -> r c h"))
        true = torch.cat(chances, 1)[:, self._entries // len(self._joint)]
        chance = true.where(self._joint[self._entries % len(self._joint), None], 1 - true).prod(-1)
        regime, draw = self.model.draw(parameters)
        return TaskModel(chance, torch.cat(payoffs, 1), draw.exp(), regime.exp())

    def _chances(self, action: int, parameters: Tensor, state: Tensor) -> Float[Tensor, "row context hidden outcome"]:
        pieces = state.split(max(_PAIRS // len(parameters), 1))
        true = torch.cat([self.model.outcome_table(action, parameters, piece) for piece in pieces], 1)
        return true.masked_fill(true < UNLIKELY, 0).masked_fill(true > 1 - UNLIKELY, 1)

    def _outcomes(self, action: int, keys: Tensor) -> Bool[Tensor, "state hidden outcome 2"]:
        """What can happen under some training episode's parameters. Each outcome may have an episode of its own."""
        seen, place = (keys & self._read[action]).unique(return_inverse=True)
        known = self._possible[action]
        if new := [key for key in seen.tolist() if key not in known]:
            true = self._chances(action, self.model.reference, _bits(torch.tensor(new), len(self.model.start)))
            known.update(zip(new, torch.stack([true.amin(0) < 1, true.amax(0) > 0], -1), strict=True))
        return torch.stack([known[key] for key in seen.tolist()])[place]

    def _explore(self, max_states: int) -> tuple[Tensor, Tensor, Tensor]:
        """Breadth first: each state as a number, and where `[state, operation, outcomes]` leads and if the task ends.

        A state is visited under each hidden value that can bring it about, so contradictory evidence makes no node.
        """
        model, actions, values = self.model, len(self.model.operations), len(self.model.vocabulary.hidden)
        index = {int(number(model.start)): 0}
        successor = torch.full((max_states, actions, len(self._joint)), -1)
        ends, beyond = torch.zeros_like(successor, dtype=torch.bool), torch.zeros(max_states, actions, dtype=torch.bool)
        reached, visited = torch.zeros(2, max_states, values, dtype=torch.bool)
        reached[0] = True
        for _ in range(MAX_STEPS):
            (nodes,) = (reached & ~visited).any(1).nonzero(as_tuple=True)
            if not len(nodes):
                break
            visited |= reached
            keys = torch.tensor(list(index))[nodes]
            state = _bits(keys, len(model.start))
            possible = torch.stack([self._outcomes(action, keys) for action in range(actions)], 1)
            occurs = possible[..., torch.arange(self._joint.shape[1]), self._joint.long()].all(-1)
            occurs = rearrange(occurs, "n a h j -> n a j h") & reached[nodes, None, None]
            allowed = model.availability(state) > 0
            place, action, joint = (occurs.any(-1) & allowed[..., None]).nonzero(as_tuple=True)

            happens = model.update_logits(state[place], action, self._joint[joint]) > 0
            found, which = number(state[place] ^ happens[:, :-1]).unique(return_inverse=True)
            for key in found.tolist():
                if len(index) < max_states:
                    index.setdefault(key, len(index))
            target, ended = torch.tensor([index.get(key, -1) for key in found.tolist()]).long()[which], happens[:, -1]
            successor[nodes[place], action, joint], ends[nodes[place], action, joint] = target, ended
            beyond[nodes[place[target < 0]], action[target < 0]] = True
            branch, value = ((occurs[place, action, joint] | ended[:, None]) & (target >= 0)[:, None]).nonzero().T
            reached[target[branch], value] = True
        return torch.tensor(list(index)), successor.masked_fill(beyond[..., None], -1)[: len(index)], ends[: len(index)]


def _without_cycles(successor: Int64[Tensor, "node action branch"]) -> Int64[Tensor, "node action branch"]:
    """Leave out every action that could close a cycle by going back to a state that was found earlier."""
    nodes = len(successor)
    source, action, branch = ((successor >= 0) & (successor < nodes)).nonzero(as_tuple=True)
    target = successor[source, action, branch]
    edges = coo_array((np.ones(len(source)), (source.numpy(), target.numpy())), shape=(nodes, nodes))
    component = torch.from_numpy(connected_components(edges, connection="strong")[1])
    back = (component[source] == component[target]) & (target <= source)
    return successor.index_put((source[back], action[back]), torch.tensor(-1))
