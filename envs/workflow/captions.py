"""An episode's requirements and steps by name, with how far each has come and what is really true of it."""

from tensegra.rollout import Caption

from .graphs import Workflow
from .state import WorkflowState


def captions(state: WorkflowState, workflow: Workflow) -> dict[int, Caption]:
    """A flaw is hidden truth: a value that is not what its inputs give, whether or not the agent could know."""
    public, world, truth = state.public, state.world, state.truth
    plan, held = public.plan, public.validity.current.held
    found = public.open & public.records.held
    values = {  # The first that applies.
        "checked": plan.requirement & public.checked,
        "unchecked": plan.requirement,
        "validated, reused": held & public.reused & public.checked,
        "reused unchecked": held & public.reused,
        "computed": held,
        "record validated": found & public.checked,
        "record found": found,
        "no record": public.retrieved,
    }
    flaws = {
        "changed unseen": plan.requirement & (state.versions != public.validity.current.stamp),
        "mislabelled record": (public.reused | found) & world.mislabelled,
        "inapplicable record": found & public.ready & truth.relations(world.cache).any(),
        "stale": state.wrong,
    }
    rows = [{text: mask[0].tolist() for text, mask in masks.items()} for masks in (values, flaws)]
    told = {}
    for slot, name in enumerate(workflow.names):
        prices = {"cost": plan.cost, "check": plan.check, "risk": plan.risk}
        terms = ", ".join(f"{term} {float(price[0, slot]):.2g}" for term, price in prices.items() if price[0, slot])
        value, flaw = (next((text for text, row in masks.items() if row[slot]), "") for masks in rows)
        told[slot] = Caption(name, terms, value, flaw)
    return told | {len(workflow.names): Caption("result", "stops the episode", "right" * bool(state.delivered))}
