"""The probe environment."""

from statistics import fmean
from typing import ClassVar

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.agents import OracleAgent
from tensegra.agents.planner import Hindsight, Vocabulary
from tensegra.analysis.headroom import Baselines
from tensegra.errors import InputError
from tensegra.rollout import (
    Action,
    Caption,
    Directions,
    Episodes,
    Factors,
    Labels,
    Observation,
    Octet,
    Spec,
    Transition,
    Twins,
    Variable,
)

from .config import ProbeConfig
from .factors import DECISION_FACTORS
from .features import EPISODE_FEATURES, FEATURES, Public
from .histories import histories
from .octets import draw_octets
from .public_model import ProbeModel
from .rules import MAX_QUERIES, REWARD, Fact, Move, QueryType
from .scripted import RULES, Clairvoyant
from .state import ProbeState, begin, draw_types, play
from .terms import Terms, draw_terms
from .vocabulary import VOCABULARY, label_transition

# More than any episode can take, unless its agent does not commit its moves.
_BUDGET = 2 * len(Move) * MAX_QUERIES


class ProbeEnv:
    """Answer a few queries of hidden type, by computations whose prices change from episode to episode.

    A query's type is drawn from a public prior, and is revealed when the query ends. `build` makes an index that lasts
    for the episode, and every other computation runs once a query. `commit` is right if a fresh, true candidate is in
    hand, and `commit_infeasible` if the query is infeasible, proved or not. An operation that is not available counts
    as `abstain`. After the event of factor E, what went stale may run again, and gives the same answer.

    | Operation | Heuristic query | Easy | Hard | Infeasible |
    |---|---|---|---|---|
    | `probe` | Solves | Fails | Fails | Fails |
    | `small` | Solves | Solves | Solves only once reduced | Times out |
    | `large`, or `use` of the index | Solves | Solves | Solves | Proves it infeasible |
    | `inspect`, which is sometimes wrong | Looks easy | Looks easy | Looks hard | Looks hard |
    | `propagate` | Reduces it | Reduces it | Reduces it | May expose it |

    The one token holds the prices, the other public parameters, the counts of revealed types and this query's history.
    It holds no posterior, value or reward. `FEATURES` names its columns, and `Public.read` decodes them. Configs that
    differ only in `factors` give the same prices and prior, episode by episode.

    The metrics are `success`, the share of queries answered rightly; `cost`, the charges; `gap_regret`, the sum of V* −
    Q* over the decisions; and `optimal_actions`, the share of decisions within 0.5 of V*. The oracle is exact up to
    rounding, but does not plan for `max_steps`. Its tables take about 15 kB an episode.
    """

    spec = Spec(features=len(FEATURES), operations=tuple(move.name.lower() for move in Move))
    batch_size = 512
    metric_directions: ClassVar[Directions] = {"cost": "lower", "gap_regret": "lower", "optimal_actions": "higher"}

    def __init__(self, config: ProbeConfig | None = None) -> None:
        self.config = config or ProbeConfig()

    def reset(self, episodes: Episodes) -> ProbeState:
        return self.start(episodes, draw_terms(self.config, episodes))

    def start(self, episodes: Episodes, terms: Terms, types: Int64[Tensor, "_ _"] | None = None) -> ProbeState:
        """`reset` under other terms and, if given, with these types `[batch, 8]`. The rest of the luck is unchanged."""
        if len(terms.queries) != len(episodes):
            raise InputError(f"terms has {len(terms.queries)} rows, expected {len(episodes)}, one an episode")
        if types is not None and types.shape != (len(episodes), MAX_QUERIES):
            raise InputError(f"types has shape {list(types.shape)}, expected {[len(episodes), MAX_QUERIES]}")
        if types is not None and ((types < 0) | (types >= len(QueryType))).any():
            raise InputError(f"types must be between 0 and {len(QueryType) - 1}, got {types.unique().tolist()}")
        if ((terms.queries < 1) | (terms.queries > MAX_QUERIES)).any():
            raise InputError(
                f"terms.queries must be between 1 and {MAX_QUERIES}, got {terms.queries.unique().tolist()}"
            )
        return begin(terms, draw_types(terms, episodes) if types is None else types, episodes)

    def observe(self, state: ProbeState) -> Observation:
        graph = histories()
        features = Public(state.terms, state.revealed, graph.facts[state.node]).features()
        present = torch.ones(len(features), 1, dtype=torch.bool)
        return Observation(features[:, None], present, available=graph.available[state.node, None])

    def step(self, state: ProbeState, action: Action) -> Transition:
        if action.operation.shape != (len(state.node), 1):
            raise InputError(f"operation has shape {list(action.operation.shape)}, expected [{len(state.node)}, 1]")
        move = action.operation[:, 0]
        if (unknown := (move < 0) | (move >= len(Move))).any():
            raise InputError(f"operation must be between 0 and {len(Move) - 1}, got {int(move[unknown][0])}")
        state, reward = play(state, move, action.commit[:, 0])
        over = state.over()
        return Transition(state, reward, over, ~over & (state.microstep >= (self.config.max_steps or _BUDGET)))

    def metrics(self, state: ProbeState) -> dict[str, Tensor]:
        totals = state.totals
        return {
            "success": totals.right / state.terms.queries,
            "cost": totals.cost,
            "gap_regret": totals.regret,
            "optimal_actions": totals.optimal / totals.moves,
        }

    def labels(self, state: ProbeState) -> Labels:
        """The public oracle's best move, and what each move loses against it."""
        regret = state.regret()
        best = regret.masked_fill(~histories().available[state.node], torch.inf).argmin(1, keepdim=True)
        ready = torch.ones_like(best, dtype=torch.bool)
        return Labels(best, best.new_zeros(len(best), 1, 0), ready, regret=regret[:, None])

    def factors(self) -> Factors:
        """φ, for an agent that predicts and reads it."""
        return DECISION_FACTORS

    def octets(self, episodes: Episodes, factors: str) -> dict[str, Octet]:
        """What the octets audit judges an agent on."""
        return draw_octets(self, self.config, episodes, factors)

    def public_model(self) -> ProbeModel:
        """The rules as a generative model, for active inference."""
        return ProbeModel()

    def vocabulary(self) -> Vocabulary:
        """The names of the variables, for an agent that learns its own model."""
        return VOCABULARY

    def hindsight(self, before: ProbeState, after: ProbeState) -> Hindsight:
        """What happened in a microstep, and the type of the query that it happened to."""
        return label_transition(before, after, (self.observe(before), self.observe(after)))

    def captions(self, state: ProbeState, episode: Episodes) -> dict[int, Caption]:
        """The open query, its hidden type, and what is known of it."""
        queries, right = int(state.terms.queries), int(state.totals.right)
        if state.over():
            return {0: Caption("queries", value=f"{right} of {queries} right")}
        query, holds = int(state.query()), histories().facts[state.node][0].tolist()
        facts = ", ".join(
            name.lower().replace("_", " ") for name, held in zip(Fact.__members__, holds, strict=True) if held
        )
        kind = QueryType(int(state.hidden.types[0, query])).name.lower()
        text = f"Query {query + 1} of {queries} (hidden type: {kind}). Known: {facts or 'nothing'}."
        return {0: Caption("queries", value=text)}

    def variables(self) -> dict[str, Variable]:
        return {
            "type": Variable(
                lambda state: state.hidden.types.gather(1, state.query()[:, None])[:, 0],
                [kind.name.lower() for kind in QueryType],
                meaning="The open query's hidden type",
            ),
            "best_move": Variable(
                lambda state: self.labels(state).operation[:, 0], self.spec.operations, meaning="The public oracle's"
            ),
            "value": Variable(
                lambda state: state.values.amax(1), meaning="What the public oracle expects from here on"
            ),
        }

    def twins(self) -> Twins:
        """Other queries under the same terms."""
        return Twins(self, lambda episodes: self.start(episodes.redrawn(), draw_terms(self.config, episodes)))

    def baselines(self) -> Baselines:
        """What `tensegra headroom` compares."""
        return Baselines(
            simple={name: rule() for name, rule in RULES.items()},
            describe=lambda observation: observation.features[:, 0, :EPISODE_FEATURES],
            success_reward=REWARD * fmean(self.config.queries),
            oracle=OracleAgent(self),
            ceiling=Clairvoyant(),
        )
