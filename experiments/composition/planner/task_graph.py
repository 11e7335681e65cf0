"""Closed-loop planning where the state is a public node of an acyclic graph and a hidden value that never changes.

Histories that meet in a node share one backup, so the work grows with the graph, not with the depth of a tree. Inside
this module arrays keep their rows last, so that following an edge copies one contiguous run.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn.functional import pad

from tensegra import InputError

FLOOR = 1e-16
"""The least probability, so that nothing is divided by zero."""


@dataclass(frozen=True, eq=False)
class _Layer:
    """Nodes that lead only to earlier layers. An option is an action at one of them; those with most branches lead."""

    nodes: Int64[Tensor, " node"]
    owner: Int64[Tensor, " option"]
    payoff: Int64[Tensor, " option"]
    branches: list[tuple[Tensor, Tensor]]
    """The chance and the successor of every option's first branch, then of the second where there is one, and so on."""
    choices: Int64[Tensor, "node choice"]
    """Each node's options, padded with the first."""


class TaskGraph:
    """What can follow what in one task. The numbers come from tables `[entry, hidden, row]`, which this indexes.

    Args:
        successor: Where each branch of each action leads: a node; `nodes + i` if the task ends and the next one begins
            at `starts[i]`; or -1 for no branch. An action with no branch is not available.
        chance: Each branch's entry in the table of probabilities.
        payoff: Each action's entry in the table of expected rewards.
        starts: The nodes at which a task can begin.
    """

    def __init__(
        self,
        successor: Int64[Tensor, "node action branch"],
        chance: Int64[Tensor, "node action branch"],
        payoff: Int64[Tensor, "node action"],
        starts: Int64[Tensor, " start"],
    ) -> None:
        self.nodes, self.starts = len(successor), starts
        if not len(starts) or starts.min() < 0 or starts.max() >= self.nodes:
            raise InputError(f"starts must list some of the {self.nodes} nodes, got {starts.tolist()}")
        if successor.max() >= self.nodes + len(starts):
            raise InputError(f"a successor must be below {self.nodes + len(starts)}, got {int(successor.max())}")
        order = (successor < 0).argsort(dim=2, stable=True)[..., : max(int((successor >= 0).sum(2).max()), 1)]
        self.successor, self.chance, self.payoff = successor.gather(2, order), chance.gather(2, order), payoff
        self.available = self.successor[..., 0] >= 0
        self.options, self.branches = int(self.available.sum()), int((self.successor >= 0).sum())

        self._layers = []
        # A node with no action is worth nothing more. The last entry is the one that -1 reads.
        solved = pad(~self.available.any(1), (0, len(starts) + 1), value=True)
        while not solved.all():
            (nodes,) = (solved[self.successor].flatten(1).all(1) & ~solved[: self.nodes]).nonzero(as_tuple=True)
            if not len(nodes):
                raise InputError("a task's graph must have no cycle")
            self._layers.append(self._layer(nodes))
            solved[nodes] = True

    def _layer(self, nodes: Tensor) -> _Layer:
        place, action = self.available[nodes].nonzero(as_tuple=True)
        counts, order = (self.successor[nodes[place], action] >= 0).sum(1).sort(descending=True, stable=True)
        place, action = place[order], action[order]
        owner = nodes[place]
        branches = [
            (
                self.chance[owner, action, branch][counts > branch],
                self.successor[owner, action, branch][counts > branch],
            )
            for branch in range(int(counts[0]))
        ]
        choices = torch.full_like(self.payoff[nodes], -1).index_put((place, action), torch.arange(len(owner)).to(owner))
        choices = choices.sort(1, descending=True).values[:, : int(place.bincount().max())]
        choices = choices.where(choices >= 0, choices[:, :1])
        return _Layer(nodes, owner, self.payoff[owner, action], branches, choices)

    def likelihood(self, chance: Float[Tensor, "entry hidden row"]) -> Float[Tensor, "node hidden row"]:
        """P(node | hidden) under random actions, summed over the ways there, and scaled to a maximum of 1."""
        mass = chance.new_zeros(self.nodes + len(self.starts), *chance.shape[1:])
        mass[self.starts] = 1
        share = 1 / self.available.sum(1).clamp_min(1)
        for layer in reversed(self._layers):
            leaving = mass.index_select(0, layer.owner).mul_(share[layer.owner, None, None])
            for entry, successor in layer.branches:
                (inside,) = (successor < self.nodes).nonzero(as_tuple=True)
                flow = leaving.index_select(0, inside).mul_(chance.index_select(0, entry[inside]))
                mass.index_add_(0, successor[inside], flow)
        mass = mass[: self.nodes] + FLOOR
        return mass / mass.amax(1, keepdim=True)

    def returns(
        self,
        chance: Float[Tensor, "entry hidden row"],
        payoff: Float[Tensor, "reward hidden row"],
        belief: Float[Tensor, "node hidden row"],
        ahead: Float[Tensor, "start hidden row"],
    ) -> Float[Tensor, "place hidden row"]:
        """What the best plan from each node earns under each hidden value; after the nodes comes `ahead`.

        A node acts on its `belief`, which need not be normalised. `ahead` is what follows each way of ending.
        """
        # Only the differences between endings decide anything, and they are small beside the values.
        base = ahead.amin(0, keepdim=True)
        returns = pad(ahead - base, (0, 0, 0, 0, self.nodes, 0))
        for layer in self._layers:
            options = payoff.index_select(0, layer.payoff)
            for entry, successor in layer.branches:
                options[: len(entry)].addcmul_(chance.index_select(0, entry), returns.index_select(0, successor))
            worth = belief.index_select(0, layer.owner).mul_(options).sum(1)
            worth = worth.index_select(0, layer.choices.flatten()).unflatten(0, layer.choices.shape)
            best = layer.choices.gather(1, worth.max(1).indices)
            returns[layer.nodes] = options.gather(0, best[:, None].expand(-1, options.shape[1], -1))
        return returns.add_(base)
