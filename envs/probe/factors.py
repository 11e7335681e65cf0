"""The factors φ of a decision: what the true rules make of the public history, short of choosing an action.

They are labels, and no part of an observation. None is Q*.

- `chance_heuristic`, `chance_small_solves`, `chance_feasible`: of the open query, given all that has been seen.
- `chance_false_probe`: that a probe is reported as solved and is not.
- `chance_event`: that the event follows the next computation.
- `side_cost_surcharge`, `side_cost_stale`: a probe's expected surcharge, and the expected price of solving again.
- `log_cost_solver`, `log_cost_probe_solver`, `log_cost_small_solver`, `log_cost_probe_small_solver`: the expected loss
  of trying these in order.
- `log_cost_index`: that of `use`, with the price of `build` spread over the queries left.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.rollout import Factors, Observation

from .features import Public
from .oracle import likelihood
from .rules import EVIDENCE, REWARD, Fact, Move, QueryType, Question

# What each strategy tries before the solver, which is `use` once the index is built and `large` until then.
_LADDERS = {
    "solver": (),
    "probe_solver": (Move.PROBE,),
    "small_solver": (Move.SMALL,),
    "probe_small_solver": (Move.PROBE, Move.SMALL),
}
_NAMES = (
    *(f"chance_{name}" for name in ("heuristic", "small_solves", "feasible", "false_probe", "event")),
    *(f"side_cost_{name}" for name in ("surcharge", "stale")),
    *(f"log_cost_{name}" for name in (*_LADDERS, "index")),
)
COST_UNIT = 16.0


def exact_factors(observation: Observation) -> Float[Tensor, "batch factor"]:
    """Costs are in `COST_UNIT`s. A strategy commits to its first fresh candidate, and counts on no result in hand."""
    public = Public.read(observation)
    terms, evidence, built = public.terms, public.facts[:, :EVIDENCE], public.has(Fact.BUILT)
    belief = (terms.forecast(*public.counts()) * likelihood(terms, evidence[:, None]))[:, 0]
    belief = belief / belief.sum(1, keepdim=True)
    # A question that was asked gets the same answer again.
    yes = terms.chance_of_yes().masked_fill(evidence[:, 0::2, None], 1).masked_fill(evidence[:, 1::2, None], 0)
    event, ran = terms.change * ~public.has(Fact.CHANGED), public.ran()
    solver = terms.prices[:, Move.USE].where(built, terms.prices[:, Move.LARGE])
    other, feasible = torch.arange(len(QueryType)) != QueryType.HEURISTIC, 1 - belief[:, QueryType.INFEASIBLE]

    def cost(ladder: tuple[Move, ...]) -> Float[Tensor, " batch"]:
        """By type: what the steps cost, once more for a result that the event spoils, and what a false probe loses."""
        total, reached, spoiling = torch.zeros_like(belief), torch.ones_like(belief), event[:, None]
        for move in ladder:
            tried = ~ran[:, move, None]
            solves = yes[:, Question[move.name]] * tried
            price = terms.prices[:, move, None] + (move is Move.PROBE) * other * terms.surcharge[:, None]
            lost = (move is Move.PROBE) * other * (REWARD + terms.penalty[:, None])
            total += reached * (tried * price + solves * (spoiling * price + lost))
            reached, spoiling = reached * (1 - solves), spoiling * (1 - event[:, None] * tried)
        total += reached * solver[:, None] * (1 + spoiling * yes[:, Question.FEASIBLE])
        return (belief * total).sum(1)

    building = terms.prices[:, Move.BUILD] * ~built / public.left().clamp(min=1)
    index = building + terms.prices[:, Move.USE] * (1 + event * feasible)
    chances = (
        belief[:, QueryType.HEURISTIC],
        (belief * yes[:, Question.SMALL]).sum(1),
        feasible,
        (belief * yes[:, Question.PROBE] * other).sum(1),
        event,
    )
    side_costs = (terms.surcharge * (1 - belief[:, QueryType.HEURISTIC]), event * feasible * solver)
    strategies = torch.stack([*map(cost, _LADDERS.values()), index], 1) / COST_UNIT
    factors = torch.cat([torch.stack(chances, 1), torch.stack(side_costs, 1) / COST_UNIT, strategies.log()], 1)
    # An episode that is over may show a history that its last query could not have had.
    return factors.nan_to_num(0, 0, 0).to(observation.features.device)


DECISION_FACTORS = Factors(_NAMES, exact_factors)
