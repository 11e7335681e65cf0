"""Faults that make `builtin:workflow` rely on stale records."""

from dataclasses import replace

from tensegra.agents import WorkspaceAgent
from tensegra.rollout import Action, Agent, Context, Observation

from .injection import WORKFLOW, Edited, injects

_REUSE, _REVISE = map(WORKFLOW.spec.operations.index, ("reuse", "revise"))


def _blind(agent: WorkspaceAgent, *features: str) -> Agent:
    agent.perception.features.weight.data[:, [WORKFLOW.feature_names.index(name) for name in features]] = 0
    return agent


def _reusing(agent: WorkspaceAgent, instead_of: str) -> Agent:
    def edit(action: Action, observation: Observation, context: Context) -> Action:
        assert observation.available is not None
        can = (action.operation == WORKFLOW.spec.operations.index(instead_of)) & observation.available[..., _REUSE]
        return replace(action, operation=action.operation.masked_fill(can, _REUSE))

    return Edited(agent, action=edit)


@injects("stale_dependency", "development")
def blind_to_relations(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for the three relations."""
    return _blind(agent, "other_entities", "old_version", "changed_step")


@injects("stale_dependency", "development")
def never_validates(agent: WorkspaceAgent) -> Agent:
    """Code: it reuses where it would have validated."""
    return _reusing(agent, "validate")


@injects("stale_dependency", "revision")
def blind_to_versions(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for an old version."""
    return _blind(agent, "old_version")


@injects("stale_dependency", "revision")
def never_recomputes(agent: WorkspaceAgent) -> Agent:
    """Code: it reuses any record that it has found and would have passed over."""
    return _reusing(agent, "compute")


@injects("stale_dependency", "revision")
def keen_to_reuse(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the move `reuse` is raised."""
    agent.proposer.operation.bias.data[_REUSE] += 50
    return agent


@injects("stale_dependency", "held_out")
def blind_to_entities(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for a record of other entities, or for the doubt that it is one."""
    return _blind(agent, "other_entities", "binding_in_doubt", "binding_risk")


@injects("stale_dependency", "held_out")
def never_revises(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the move `revise` is lowered."""
    agent.proposer.operation.bias.data[_REVISE] -= 50
    return agent


@injects("stale_dependency", "held_out")
def blind_to_doubt(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for the chance of a hidden fault."""
    return _blind(agent, "binding_in_doubt", "version_in_doubt", "binding_risk", "version_risk")
