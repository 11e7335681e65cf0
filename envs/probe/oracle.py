"""The exact public oracle: backward induction over an episode's queries.

A query's type is revealed whatever the agent does, so all that one query hands to the next is whether the index is
built and, under C, how many types were heuristic. Each such case is one row of `solve_query`.
"""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import one_hot

from tensegra.batches import batched, take

from .histories import histories
from .induction import evidence_likelihood, likelihood, solve_query
from .rules import COMPUTATIONS, EVIDENCE, MAX_QUERIES, REWARD, Move, QueryType
from .terms import Terms

# Rows are solved in pieces of about this many values, to stay in the cache.
PIECE = 2**19


@batched
class Plan:
    """An episode's value function, kept only for the cases that the episode will meet."""

    forecast: Float[Tensor, "batch query type"]
    arriving: Float[Tensor, "batch query node"]
    ahead: Float[Tensor, "batch query 2 type"]

    def action_values(
        self, terms: Terms, query: Int64[Tensor, " batch"], node: Int64[Tensor, " batch"]
    ) -> Float[Tensor, "batch move"]:
        """Q* to the end of the episode. A move that is not available forfeits the query, like abstaining."""
        graph, rows = histories(), torch.arange(len(node))
        joint = self.forecast[rows, query] * likelihood(terms, graph.facts[node, None, :EVIDENCE])[:, 0]
        mass = joint.sum(1, keepdim=True)
        belief = joint / mass

        arrivals = self.arriving[rows[:, None, None], query[:, None, None], graph.successor[node]]
        computing = arrivals.sum(2) / mass - terms.prices
        computing[:, Move.PROBE] -= terms.surcharge * (1 - belief[:, QueryType.HEURISTIC])
        right = (graph.right[node, COMPUTATIONS : Move.ABSTAIN] * belief[:, None]).sum(2)
        abstaining = (self.ahead[rows, query, graph.built[node]] * belief).sum(1, keepdim=True)
        committing = abstaining + REWARD * right - terms.penalty[:, None] * (1 - right)
        return torch.cat([computing, committing, abstaining], 1).where(graph.available[node], abstaining)


def public_plan(terms: Terms, types: Int64[Tensor, "batch query"]) -> Plan:
    """The plan of an agent that knows the public history alone.

    Every case is solved; `types` only says which to keep. The values for a query depend on the types before it, and
    on no other.
    """
    heuristic = torch.arange(MAX_QUERIES).expand(MAX_QUERIES, -1)
    other = (heuristic.T - heuristic).clamp(min=0)
    forecasts = terms.forecast(heuristic.reshape(1, -1), other.reshape(1, -1)).unflatten(1, heuristic.shape)
    is_heuristic = (types == QueryType.HEURISTIC).long()
    return _plan(terms, forecasts, is_heuristic.cumsum(1) - is_heuristic, terms.shift > 0)


def clairvoyant_plan(terms: Terms, types: Int64[Tensor, "batch query"]) -> Plan:
    """The plan of an agent that is told every query's type in advance, though not when events will come."""
    forecasts = one_hot(types, len(QueryType)).float()[:, :, None]
    return _plan(terms, forecasts, torch.zeros_like(types), torch.zeros(len(types), dtype=torch.bool))


def _plan(
    terms: Terms,
    forecasts: Float[Tensor, "batch query case type"],
    met: Int64[Tensor, "batch query"],
    branching: Bool[Tensor, " batch"],
) -> Plan:
    """An episode that is not `branching` has only case 0. Otherwise the case is its count of heuristic queries."""
    graph, batch, longest = histories(), len(met), int(terms.queries.max())
    met = met * branching[:, None]
    plan = Plan(
        forecast=forecasts[torch.arange(batch)[:, None], torch.arange(longest), met[:, :longest]],
        # NumPy's zeros take no memory until they are written, and most of these never are.
        arriving=torch.from_numpy(np.zeros((batch, longest, len(graph.facts)), dtype=np.float32)),
        ahead=torch.zeros(batch, longest, 2, len(QueryType)),
    )
    raises_count = torch.arange(len(QueryType)) == QueryType.HEURISTIC
    values = torch.zeros(batch, longest + 1, 2)  # [episode, case, built], at the start of the next query
    for events in (False, True):
        group = ((terms.change > 0) == events).nonzero()[:, 0]
        likelihoods = evidence_likelihood(take(terms, group), events)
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
                kept = count == met[at, query]
                plan.arriving[at[kept], query, : arriving.shape[1]] = arriving[kept]
                plan.ahead[at[kept], query] = ahead[rows][kept]
    return plan
