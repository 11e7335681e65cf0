"""Repairing the grounding of one decision: which entities its candidate, and the tokens that it reads, stand for.

A token that is bound to nothing has no edges. Whatever reads it can neither point at it nor learn that it is ready, so
one cause shows in both the operands and the gate. This repair touches neither: the agent still decides them.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.attention import IndexBinding
from tensegra.rollout import Intervention, Moment, Oracle, inner_sites
from tensegra.runs import Subject
from tensegra.workspace import Binding

from .errors import Error

_SITE = "grounding"


class Grounder:
    """Interventions that bind those tokens as the oracle's labels do, from the start of the episode.

    Args:
        errors: By row.

    Attributes:
        begun: The rows in which that has changed a binding.
    """

    def __init__(self, batch: Subject, oracle: Oracle, errors: Mapping[int, Error]) -> None:
        self.env, self.oracle, self.errors = batch.env, oracle, errors
        self.begun: set[int] = set()
        grounds = errors and _SITE in inner_sites(batch.agent)
        self.interventions: dict[str, Intervention] = {_SITE: self._ground} if grounds else {}

    def _ground(self, binding: Any, moment: Moment) -> Any:
        entity = self.oracle.labels(moment.state).entity
        if entity is None or not isinstance(binding, Binding):
            return binding
        chosen = self._tokens(entity, moment)
        query, key = (self._bound(side, entity, chosen) for side in (binding.query, binding.key))
        return replace(binding, query=query, key=key)

    def _tokens(self, entity: Int64[Tensor, "batch token"], moment: Moment) -> Bool[Tensor, "batch token"]:
        graph, chosen = self.env.observe(moment.state).graph, torch.zeros_like(entity, dtype=torch.bool)
        assert graph is not None
        for row, error in self.errors.items():
            own = entity[row, list(error.candidates)]
            read = graph.target[row, torch.isin(graph.source[row], own) & (graph.weight[row] > 0)]
            stands = torch.isin(entity[row], graph.present[row].nonzero())
            chosen[row] = stands & torch.isin(entity[row], torch.cat([own, read]))
        return chosen

    def _bound(self, side: IndexBinding, entity: Tensor, chosen: Tensor) -> IndexBinding:
        """Each token's first choice is replaced, where that is another entity or has no weight."""
        first, weight, entity = side.entity.clone(), side.weight.clone(), entity.to(side.entity)
        astray = chosen.to(first.device) & ((first[..., 0] != entity) | (weight[..., 0] == 0))
        first[..., 0][astray], weight[..., 0][astray] = entity[astray], 1
        self.begun.update(astray.any(1).nonzero()[:, 0].tolist())
        return IndexBinding(first, weight)
