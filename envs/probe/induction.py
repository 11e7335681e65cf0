"""Expectimax over one query's histories, for many rows at once.

Values are weighted: W = P(evidence) · V. Evidence only accumulates, so the expectation over a computation's answers is
the plain sum of two successors, and no belief is ever normalised. Arrays keep the rows last, so that following an edge
copies a contiguous run.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from .histories import histories
from .rules import COMPUTATIONS, EVIDENCE, REWARD, Move, QueryType
from .terms import Terms


@dataclass(frozen=True, eq=False)
class _Layer:
    nodes: slice
    ending: Int64[np.ndarray, " node"]
    """An index into the flattened [built, commit, evidence]."""
    charge: Int64[np.ndarray, "option node"]
    """An index into the flattened [computation, evidence]."""
    successor: Int64[np.ndarray, "2 option node"]
    expired: Int64[np.ndarray, " node"]


@dataclass(frozen=True, eq=False)
class _Schedule:
    evidence: Bool[Tensor, "evidence fact"]
    commits: Float[np.ndarray, "commit type"]
    """The distinct sets of types for which a commit would be right."""
    layers: list[_Layer]


@cache
def _schedule(events: bool) -> _Schedule:
    graph = histories()
    count = len(graph.facts) if events else graph.calm
    sets, evidence = np.unique(graph.facts[:count, :EVIDENCE].numpy(), axis=0, return_inverse=True)
    commits, commit = np.unique(graph.right[:count, Move.COMMIT].numpy(), axis=0, return_inverse=True)
    evidence, commit = evidence.ravel(), commit.ravel()
    layers = []
    for nodes in (nodes for nodes in graph.layers if nodes.stop <= count):
        number = np.arange(nodes.start, nodes.stop)
        moves = graph.available[nodes, :COMPUTATIONS].numpy().nonzero()[1].reshape(len(number), -1).T
        ending = (graph.built[nodes].numpy() * len(commits) + commit[nodes]) * len(sets) + evidence[nodes]
        successor = np.moveaxis(graph.successor.numpy()[number, moves], -1, 0).copy()
        layers.append(
            _Layer(nodes, ending, moves * len(sets) + evidence[nodes], successor, graph.expired[nodes].numpy())
        )
    return _Schedule(torch.from_numpy(sets), commits.astype(np.float32), layers)


def likelihood(terms: Terms, evidence: Bool[Tensor, "#batch case fact"]) -> Float[Tensor, "batch case type"]:
    """The chance that a query of each type gives these answers."""
    yes = terms.chance_of_yes()
    chances = torch.stack([yes, 1 - yes], 2).flatten(1, 2).double()
    # A logarithm of -1000 comes back as exactly 0, where minus infinity would give NaN.
    return (evidence.double() @ chances.log().clamp(min=-1000)).exp().float()


def evidence_likelihood(terms: Terms, events: bool) -> Float[Tensor, "batch evidence type"]:
    """`likelihood` for every set of evidence that `solve_query` visits."""
    return likelihood(terms, _schedule(events).evidence[None])


def solve_query(
    terms: Terms, joint: Float[Tensor, "row evidence type"], ahead: Float[Tensor, "row 2 type"], events: bool
) -> tuple[Float[Tensor, "row node"], Float[Tensor, "row 2"]]:
    """The weighted value of arriving at each node, before the event is drawn; and the value of the query's start.

    Args:
        terms: One a row.
        joint: The probability of each type together with each set of evidence.
        ahead: What the later queries are worth, by whether the index is built and by the type that this one reveals.
        events: Whether any row can have an event.
    """
    graph, schedule = histories(), _schedule(events)
    chance = np.ascontiguousarray(joint.numpy().T)  # [type, evidence, row]
    mass, penalty, change = chance.sum(0), terms.penalty.numpy(), terms.change.numpy()

    # A commit that is not available is right for no type, so it never beats abstaining.
    right = np.maximum(np.tensordot(schedule.commits, chance, 1), chance[QueryType.INFEASIBLE])
    answer = np.maximum((REWARD + penalty) * right - penalty * mass, 0)
    later = np.einsum("ter,btr->ber", chance, np.ascontiguousarray(ahead.permute(1, 2, 0).numpy()))
    endings = (later[:, None] + answer).reshape(-1, len(joint))
    charges = np.ascontiguousarray(terms.prices.numpy().T)[:, None] * mass
    charges[Move.PROBE] += terms.surcharge.numpy() * (mass - chance[QueryType.HEURISTIC])
    charges = charges.reshape(-1, len(joint))

    arriving = np.zeros((len(graph.facts) if events else graph.calm, len(joint)), dtype=np.float32)
    starts = np.empty((2, len(joint)), dtype=np.float32)
    start_nodes = graph.start.tolist()
    for layer in schedule.layers:
        best = endings.take(layer.ending, 0)
        if len(layer.charge):
            options = arriving.take(layer.successor[0], 0)
            options += arriving.take(layer.successor[1], 0)
            options -= charges.take(layer.charge, 0)
            np.maximum(best, options.max(0), out=best)
        for built, node in enumerate(start_nodes):
            if layer.nodes.start <= node < layer.nodes.stop:
                starts[built] = best[node - layer.nodes.start]
        if events and layer.nodes.stop <= graph.calm:
            best += change * (arriving.take(layer.expired, 0) - best)
        arriving[layer.nodes] = best
    return torch.from_numpy(arriving.T), torch.from_numpy(starts.T)
