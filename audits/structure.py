"""Does the agent follow the relations that it is shown? Only what it sees changes; the true ones still rule."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra import InputError
from tensegra.attention import RuntimeGraph
from tensegra.rollout import Env, Intervention, Moment, Observation, Site, StructureVariants
from tensegra.runs import Findings, Subject

from .effects import INTACT, baseline, changes, compare


@dataclass(frozen=True)
class StructureAudit:
    """Ablation of structure: removes each relation, permutes the graph, and corrupts any other relations shown.

    In a problem, the executor finds a move's operands in the true graph, so the conditions change only what attention
    reads. `workflow` adds conditions that hide or shuffle what is known against its retrieved records.
    """

    def population(self, subject: Subject) -> Env:
        subject.require_observer()
        if not subject.env.spec.relations and not isinstance(subject.env, StructureVariants):
            raise InputError(f"{type(subject.env).__name__} shows no graph and no other relations")
        return subject.env

    def run(self, subject: Subject) -> Findings:
        records = {INTACT: subject.play()}
        records |= {
            name: subject.play({Site.OBSERVATION: change}) for name, change in corruptions_of(subject.env).items()
        }
        if harms := changes(records, -1):
            return Findings(records, compare(records), f"The agent follows the relations: it loses {harms}.")
        verdict = f"No change to the relations clearly harms the agent ({baseline(records)})."
        return Findings(records, compare(records), verdict)


def corruptions_of(env: Env) -> dict[str, Intervention]:
    """Interventions on the observation, by the name of their condition."""
    relations = env.spec.relations
    conditions: dict[str, Intervention] = {
        f"without_{name}": partial(without, index) for index, name in enumerate(relations)
    }
    if relations:
        conditions["permuted"] = permuted
    if relations and not env.spec.bound:  # There candidate i is entity i, so entities have no order of their own.
        conditions["reordered"] = reordered
    if isinstance(env, StructureVariants):
        conditions |= env.corruptions()
    return conditions


def without(relation: int, observation: Observation, moment: Moment) -> Observation:
    """No edge of this relation. It goes by its place in the spec, as it does for agents: a graph need not name it."""
    graph = _graph(observation)
    kept = graph.relation != relation
    return replace(observation, graph=replace(graph, weight=graph.weight * kept))


def permuted(observation: Observation, moment: Moment) -> Observation:
    """A graph of the same shape, between other entities: the edges move, and the keys stay."""
    graph = _graph(observation)
    return replace(observation, graph=_rewired(graph, _permutation(graph, moment)))


def reordered(observation: Observation, moment: Moment) -> Observation:
    """The same graph, with its entities listed in another order: the keys move with the edges."""
    graph = _graph(observation)
    places = _permutation(graph, moment)
    origins = torch.arange(len(places))[:, None], places.argsort(1)
    return replace(
        observation,
        graph=replace(_rewired(graph, places), keys=graph.keys[origins], identities=graph.identities[origins]),
    )


def _graph(observation: Observation) -> RuntimeGraph:
    if observation.graph is None:
        raise InputError("the environment's spec names relations, but its observation has no graph")
    return observation.graph


def _permutation(graph: RuntimeGraph, moment: Moment) -> Int64[Tensor, "batch entity"]:
    """A new place for each entity, drawn once an episode. Padding keeps its own."""
    draws = moment.episodes.uniform("audit/permute", shape=(graph.present.shape[1],)).masked_fill(~graph.present, 2)
    places = (~graph.present).argsort(dim=1, stable=True)
    return places.scatter(1, places, draws.argsort(dim=1, stable=True))


def _rewired(graph: RuntimeGraph, places: Int64[Tensor, "batch entity"]) -> RuntimeGraph:
    return replace(graph, source=places.gather(1, graph.source), target=places.gather(1, graph.target))
