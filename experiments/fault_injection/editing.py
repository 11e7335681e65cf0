"""Changing what an agent is given and what it does, from what is public alone."""

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from tensegra.agents import WorkspaceAgent
from tensegra.rollout import Action, Agent, Context, Decision, Observation, Returns

Symbol = resolve_name("tensegra.envs.program.language:Symbol")


class Edited:
    """The agent, with code of ours before it or after it."""

    def __init__(
        self,
        agent: WorkspaceAgent,
        *,
        returns: Callable[[Returns, Context], Returns] | None = None,
        action: Callable[[Action, Observation, Context], Action] | None = None,
    ) -> None:
        self.agent, self.returns, self.action = agent, returns, action
        self.contract, self.sites = agent.contract, agent.sites

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        if self.returns is not None and observation.returns is not None:
            observation = replace(observation, returns=self.returns(observation.returns, context))
        decision = self.agent.act(observation, memory, context)
        if self.action is None:
            return decision
        return replace(decision, action=self.action(decision.action, observation, context))


class Shadowed:
    """The workspace takes in every return, and the actions come from another that does not."""

    def __init__(self, agent: WorkspaceAgent, shadow: Agent) -> None:
        self.agent, self.shadow, self.contract, self.sites = agent, shadow, agent.contract, agent.sites

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        own, other = memory or (None, None)
        informed = self.agent.act(observation, own, context)
        decision = self.shadow.act(observation, other, replace(context, site=lambda _, value: value))
        return replace(decision, memory=(informed.memory, decision.memory))


def has_symbol(observation: Observation, *symbols: int) -> Tensor:
    return observation.features[..., list(symbols)].sum(-1) > 0


def operands_of(observation: Observation) -> Tensor:
    """Each token's operands in a program, as the public keys and graph give them; -1 where there is none."""
    graph, keys = observation.graph, observation.keys
    assert graph is not None
    assert keys is not None
    token = (graph.keys @ keys.mT).argmax(-1)
    row, edge = graph.weight.nonzero().unbind(1)
    at = row, token[row, graph.source[row, edge]], graph.relation[row, edge]
    return torch.full((*keys.shape[:2], 3), -1).index_put(at, token[row, graph.target[row, edge]])


def with_first(action: Action, first: Tensor, where: Tensor) -> Action:
    first = first.where(where, action.operands[..., 0])
    return replace(action, operands=torch.stack([first, action.operands[..., 1]], -1))
