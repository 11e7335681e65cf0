"""The names of the probe environment's variables, and what they were in a transition. No rule is applied here."""

import torch

from tensegra.agents.planner import Hindsight, Situation, Vocabulary
from tensegra.rollout import Observation

from .features import FEATURES, Public
from .rules import EVIDENCE, Fact, QueryType
from .state import ProbeState

# Each parameter once, on its linear scale.
_PARAMETERS = tuple(name for name in FEATURES[: FEATURES.index("queries_left")] if not name.startswith("log_"))
_COLUMNS = [FEATURES.index(name) for name in _PARAMETERS]
_STATE = tuple(name.lower() for name in Fact.__members__)


def _read(observation: Observation) -> Situation:
    public = Public.read(observation)
    return Situation(observation.features[:, 0, _COLUMNS].cpu(), public.facts, public.revealed, public.left())


VOCABULARY = Vocabulary(
    parameters=_PARAMETERS,
    state=_STATE,
    hidden=tuple(kind.name.lower() for kind in QueryType),
    outcomes=("answered_no", "event", "right"),
    read=_read,
)


def label_transition(before: ProbeState, after: ProbeState, seen: tuple[Observation, Observation]) -> Hindsight:
    """The query's type; and whether a new no was heard, the event was seen, and the query was answered rightly."""
    new = _read(seen[1]).state & ~_read(seen[0]).state
    outcomes = (new[:, 1:EVIDENCE:2].any(1), new[:, _STATE.index("changed")], after.totals.right > before.totals.right)
    return Hindsight(before.hidden.types.gather(1, before.query()[:, None])[:, 0], torch.stack(outcomes, 1))
