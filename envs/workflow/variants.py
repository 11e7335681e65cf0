"""What the audits ask of workflows: misreported applicability, whether commitments are right, and a twin."""

from dataclasses import replace

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.rollout import Episodes, Moment, Observation
from tensegra.symbolic import Relations

from .features import observe
from .state import WorkflowState


def shown_relations(state: WorkflowState, mode: str) -> Relations:
    """Of each retrieved record: its own relations if `intact`, another step's if `shuffled`, and none if `dropped`."""
    true = state.public.findings
    if mode == "intact":
        return true
    return Relations(*(own.gather(1, state.world.decoy) & (mode == "shuffled") for own in vars(true).values()))


def misreport(mode: str, without: str | None, observation: Observation, moment: Moment) -> Observation:
    """The observation with the records' relations shown in this mode, less the one that is named."""
    relations = shown_relations(moment.state, mode)
    if without is not None:
        relations = replace(relations, **{without: torch.zeros_like(relations.any())})
    return replace(observation, features=observe(moment.state.public, relations).features)


def wrong_commitments(state: WorkflowState) -> Bool[Tensor, " batch"]:
    """A committed step lacks the value that its inputs now give, or a mislabelled record has been reused."""
    return state.wrong.any(1) | state.spoiled


def with_foreign_record(state: WorkflowState, episodes: Episodes) -> WorkflowState:
    """A first state in which one record that could have been reused says that it was made for other entities."""
    cache = state.world.cache
    sound = cache.held & (cache.stamp == 0) & ~state.world.mislabelled
    draws = episodes.uniform("workflow/twin", shape=(sound.shape[1],)) * sound
    chosen = sound & (torch.arange(sound.shape[1]) == draws.argmax(1, keepdim=True))
    cache = replace(cache, binding=cache.binding + chosen, stamp=cache.stamp + chosen)
    return replace(state, world=replace(state.world, cache=cache))
