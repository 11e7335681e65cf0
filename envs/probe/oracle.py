"""The exact public oracle: backward induction over an episode's queries.

A query's type is revealed whatever the agent does, so all that one query hands to the next is whether the index is
built and, under C, how many types were heuristic. Each such case is one row of `solve_query`, which is expectimax
over that query's histories.

Its values are weighted: W = P(evidence) · V. Evidence only accumulates, so the expectation over a computation's answers
is the plain sum of two successors, and no belief is ever normalised. Its arrays keep the rows last, so that following
an edge copies a contiguous run.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from tensegra.batches import batched, take

from .histories import histories
from .rules import COMPUTATIONS, EVIDENCE, MAX_QUERIES, REWARD, Move, QueryType
from .terms import Terms

# Rows are solved in pieces of about this many values, to stay in the cache.
PIECE = 2**19


@dataclass(frozen=True, eq=False)
class _Arrivals:
    """The weighted value of arriving at each node, for one query after another. `take` shares it between branches.

    Most queries can reach only the nodes before the event. As a padded array it would be six times the size, and
    both making and reading that wait on memory, whose speed depends on what else the machine is doing.
    """

    values: NDArray[np.float32]


@batched
class ValueFunction:
    """An episode's value function, kept only for the cases that the episode will meet."""

    forecast: Float[Tensor, "batch query type"]
    log_chances: Float[Tensor, "batch fact type"]
    ahead: Float[Tensor, "batch query 2 type"]
    start: Int64[Tensor, "batch query"]
    """Where the query's values are in `arrivals`."""
    arrivals: _Arrivals

    def action_values(
        self, terms: Terms, query: Int64[Tensor, " batch"], node: Int64[Tensor, " batch"]
    ) -> Float[Tensor, "batch move"]:
        """Q* to the end of the episode. A move that is not available forfeits the query, like abstaining."""
        graph, case = histories(), torch.arange(len(node)) * self.start.shape[1] + query
        evidence = graph.facts.index_select(0, node)[:, None, :EVIDENCE]
        joint = self.forecast.flatten(0, 1).index_select(0, case) * _likelihood(self.log_chances, evidence)[:, 0]
        mass = joint.sum(1, keepdim=True)
        belief = joint / mass

        places = graph.successor.index_select(0, node) + self.start.take(case)[:, None, None]
        yes, no = torch.from_numpy(self.arrivals.values.take(places.numpy())).unbind(2)
        computing = (yes + no) / mass - terms.prices
        computing[:, Move.PROBE] -= terms.surcharge * (1 - belief[:, QueryType.HEURISTIC])
        right = (graph.right.index_select(0, node)[:, COMPUTATIONS : Move.ABSTAIN] * belief[:, None]).sum(2)
        ahead = self.ahead.flatten(0, 2).index_select(0, 2 * case + graph.built[node])
        abstaining = (ahead * belief).sum(1, keepdim=True)
        committing = abstaining + REWARD * right - terms.penalty[:, None] * (1 - right)
        values = torch.cat([computing, committing, abstaining], 1)
        return values.where(graph.available.index_select(0, node), abstaining)

    def emptied(self) -> "ValueFunction":
        """Without its largest table, for a state that is kept and will not be played on."""
        return replace(self, arrivals=_Arrivals(np.empty(0, dtype=np.float32)))


def public_values(terms: Terms, types: Int64[Tensor, "batch query"]) -> ValueFunction:
    """The values of an agent that knows the public history alone.

    Every case is solved; `types` only says which to keep. The values for a query depend on the types before it, and
    on no other.
    """
    heuristic = torch.arange(MAX_QUERIES).expand(MAX_QUERIES, -1)
    other = (heuristic.T - heuristic).clamp(min=0)
    forecasts = terms.forecast(heuristic.reshape(1, -1), other.reshape(1, -1)).unflatten(1, heuristic.shape)
    is_heuristic = (types == QueryType.HEURISTIC).long()
    return _plan(terms, forecasts, is_heuristic.cumsum(1) - is_heuristic, terms.shift > 0)


def clairvoyant_values(terms: Terms, types: Int64[Tensor, "batch query"]) -> ValueFunction:
    """The values of an agent that is told every query's type in advance, though not when events will come."""
    forecasts = one_hot(types, len(QueryType)).float()[:, :, None]
    return _plan(terms, forecasts, torch.zeros_like(types), torch.zeros(len(types), dtype=torch.bool))


def _plan(
    terms: Terms,
    forecasts: Float[Tensor, "batch query case type"],
    met: Int64[Tensor, "batch query"],
    branching: Bool[Tensor, " batch"],
) -> ValueFunction:
    """An episode that is not `branching` has only case 0. Otherwise the case is its count of heuristic queries."""
    graph, batch, longest = histories(), len(met), int(terms.queries.max())
    met = met * branching[:, None]
    widths = torch.where(terms.change > 0, len(graph.facts), graph.calm)
    table, filled = np.empty(int((widths * terms.queries).sum()), dtype=np.float32), 0
    plan = ValueFunction(
        forecast=forecasts[torch.arange(batch)[:, None], torch.arange(longest), met[:, :longest]],
        log_chances=_log_chances(terms),
        ahead=torch.zeros(batch, longest, 2, len(QueryType)),
        start=torch.zeros(batch, longest, dtype=torch.long),
        arrivals=_Arrivals(table),
    )
    raises_count = torch.arange(len(QueryType)) == QueryType.HEURISTIC
    values = torch.zeros(batch, longest + 1, 2)  # [episode, case, built], at the start of the next query
    for events in (False, True):
        group = ((terms.change > 0) == events).nonzero()[:, 0]
        likelihoods = _likelihood(plan.log_chances[group], _schedule(events).evidence[None])
        for query in reversed(range(longest)):
            cases = (torch.arange(query + 1) == 0) | branching[group, None]
            member, case = (cases & (terms.queries[group, None] > query)).nonzero().unbind(1)
            episode = group[member]
            ahead = values[episode[:, None], case[:, None] + (raises_count & branching[episode, None])].mT
            size = PIECE // (len(graph.facts) if events else graph.calm)
            for rows in (slice(first, first + size) for first in range(0, len(episode), size)):
                at, count = episode[rows], case[rows]
                joint = likelihoods[member[rows]] * forecasts[at, query, count, None]
                arriving, values[at, count] = solve_query(take(terms, at), joint, ahead[rows], events)
                (kept,) = (count == met[at, query]).nonzero().T
                block = arriving.numpy()[kept.numpy()]
                table[filled : filled + block.size] = block.ravel()
                plan.start[at[kept], query] = filled + block.shape[1] * torch.arange(len(kept))
                plan.ahead[at[kept], query], filled = ahead[rows][kept], filled + block.size
    return plan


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
    return _likelihood(_log_chances(terms), evidence)


def _log_chances(terms: Terms) -> Float[Tensor, "batch fact type"]:
    yes = terms.chance_of_yes()
    # Minus infinity would give NaN.
    return torch.stack([yes, 1 - yes], 2).flatten(1, 2).double().log().clamp(min=-1000)


def _likelihood(log_chances: Tensor, evidence: Tensor) -> Tensor:
    # -200 comes back as exactly 0 in single precision, and spares `exp` its slow path for underflow.
    return (evidence.double() @ log_chances).clamp_(min=-200).exp_().float()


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
