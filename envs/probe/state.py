"""An episode's state, and one microstep of it."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import one_hot

from tensegra.batches import batched
from tensegra.rollout import Episodes

from .histories import histories
from .oracle import ValueFunction, public_values
from .rules import COMPUTATIONS, MAX_QUERIES, REWARD, Move, QueryType, Question
from .terms import Terms

OPTIMAL_WITHIN = 0.5


@batched
class Hidden:
    """Everything random in an episode, drawn at its start so that all agents meet the same queries."""

    types: Int64[Tensor, "batch query"]
    answers: Bool[Tensor, "batch query question"]
    event: Int64[Tensor, "batch query"]
    """How many computations come before the one that the event follows."""


@batched
class Totals:
    """Running sums over the episode, from which its metrics come."""

    right: Int64[Tensor, " batch"]
    cost: Float[Tensor, " batch"]
    regret: Float[Tensor, " batch"]
    optimal: Int64[Tensor, " batch"]
    moves: Int64[Tensor, " batch"]


@batched
class ProbeState:
    """A batch of episodes: their terms, the public history, the hidden draws and the oracle's values."""

    terms: Terms
    revealed: Int64[Tensor, "batch type"]
    """How many of the finished queries had each type."""
    node: Int64[Tensor, " batch"]
    """This query's public history, as a node of `histories()`."""
    computed: Int64[Tensor, " batch"]
    """The computations run on this query."""
    microstep: Int64[Tensor, " batch"]
    hidden: Hidden
    plan: ValueFunction
    values: Float[Tensor, "batch move"]
    """The public oracle's Q* here. It means nothing once the episode is over."""
    totals: Totals

    def query(self) -> Int64[Tensor, " batch"]:
        """The index of the open query; the last one's, once the episode is over."""
        return torch.minimum(self.revealed.sum(1), self.terms.queries - 1)

    def over(self) -> Bool[Tensor, " batch"]:
        return self.revealed.sum(1) >= self.terms.queries

    def regret(self) -> Float[Tensor, "batch move"]:
        """V* − Q*."""
        return self.values.amax(1, keepdim=True) - self.values


def draw_types(terms: Terms, episodes: Episodes) -> Int64[Tensor, "batch query"]:
    """The hidden bit, then each query's type."""
    bit = (episodes.uniform("probe/bit") < 0.5).long()
    bounds = terms.shifted_priors()[torch.arange(len(bit)), bit].cumsum(1)
    draws = episodes.uniform("probe/type", shape=(MAX_QUERIES,)) * bounds[:, -1:]
    return (draws[..., None] > bounds[:, None, :-1]).sum(2)


def begin(
    terms: Terms, types: Int64[Tensor, "batch query"], episodes: Episodes, plan: ValueFunction | None = None
) -> ProbeState:
    """The state before the first move. The `plan` is solved here, unless it is given."""
    chance = terms.chance_of_yes().mT[torch.arange(len(types))[:, None], types]
    answers = episodes.uniform("probe/answer", shape=(MAX_QUERIES, len(Question))) < chance
    # The event's time is geometric. No query has as many computations as twice the moves.
    quiet = (1 - terms.change[:, None].double()) ** torch.arange(1, 2 * len(Move))
    event = (episodes.uniform("probe/event", shape=(MAX_QUERIES,))[..., None] < quiet[:, None]).sum(2)

    zeros, plan = torch.zeros_like(terms.queries), plan or public_values(terms, types)
    node = histories().start[zeros]
    return ProbeState(
        terms=terms,
        revealed=torch.zeros_like(terms.prior, dtype=torch.long),
        node=node,
        computed=zeros,
        microstep=zeros,
        hidden=Hidden(types, answers, event),
        plan=plan,
        values=plan.action_values(terms, zeros, node),
        totals=Totals(zeros, zeros.double(), zeros.double(), zeros, zeros),
    )


def play(
    state: ProbeState, move: Int64[Tensor, " batch"], acting: Bool[Tensor, " batch"]
) -> tuple[ProbeState, Float[Tensor, " batch"]]:
    """The next state and the reward. A move that is not available counts as abstaining."""
    graph, terms, hidden, node = histories(), state.terms, state.hidden, state.node
    rows, query = torch.arange(len(node)), state.query()
    move = move.where(graph.available[node, move], Move.ABSTAIN)
    acting, kind = acting & ~state.over(), hidden.types[rows, query]
    computing, ending = acting & (move < COMPUTATIONS), acting & (move >= COMPUTATIONS)

    computation = move.clamp(max=COMPUTATIONS - 1)
    question = graph.question[node, computation]
    reached = graph.successor[node, computation, (~hidden.answers[rows, query, question] & (question >= 0)).long()]
    reached = graph.expired[reached].where(state.computed == hidden.event[rows, query], reached)
    surcharged = (move == Move.PROBE) & (kind != QueryType.HEURISTIC)
    cost = computing * (terms.prices[rows, computation] + surcharged * terms.surcharge)

    right = ending & graph.right[node, move, kind]
    wrong = ending & ~right & (move != Move.ABSTAIN)
    regret, totals = state.regret()[rows, move].where(acting, 0), state.totals
    following = replace(
        state,
        revealed=state.revealed + ending[:, None] * one_hot(kind, len(QueryType)),
        node=reached.where(computing, graph.start[graph.built[node]].where(ending, node)),
        computed=(state.computed + computing) * ~ending,
        microstep=state.microstep + 1,
        totals=Totals(
            right=totals.right + right,
            cost=totals.cost + cost,
            regret=totals.regret + regret,
            optimal=totals.optimal + (acting & (regret <= OPTIMAL_WITHIN)),
            moves=totals.moves + acting,
        ),
    )
    values = state.plan.action_values(terms, following.query(), following.node)
    return replace(following, values=values), REWARD * right - terms.penalty * wrong - cost
