"""Where an episode stands, in words."""

from tensegra.rollout import Caption

from .histories import histories
from .rules import Fact, QueryType
from .state import ProbeState


def caption(state: ProbeState) -> Caption:
    """The open query, its hidden type, and what is known of it."""
    queries, right = int(state.terms.queries), int(state.tally.right)
    if state.over():
        return Caption("queries", value=f"{right} of {queries} right")
    query, holds = int(state.query()), histories().facts[state.node][0].tolist()
    facts = ", ".join(
        name.lower().replace("_", " ") for name, held in zip(Fact.__members__, holds, strict=True) if held
    )
    kind = QueryType(int(state.hidden.types[0, query])).name.lower()
    text = f"Query {query + 1} of {queries} (hidden type: {kind}). Known: {facts or 'nothing'}."
    return Caption("queries", value=text)
