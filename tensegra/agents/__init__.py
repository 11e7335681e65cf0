"""Agents, all behind `tensegra.rollout.Agent`."""

from tensegra.agents.gru import GRUAgent, GRUConfig
from tensegra.agents.masked_transformer import MaskedTransformerAgent, MaskedTransformerConfig
from tensegra.agents.message_passing import MessagePassingAgent, MessagePassingConfig
from tensegra.agents.part_checks import check_parts
from tensegra.agents.scripted import OracleAgent, RandomAgent
from tensegra.agents.transformer import TransformerAgent, TransformerConfig
from tensegra.agents.workspace import WorkspaceAgent
from tensegra.workspace.config import WorkspaceConfig

__all__ = [
    "GRUAgent",
    "GRUConfig",
    "MaskedTransformerAgent",
    "MaskedTransformerConfig",
    "MessagePassingAgent",
    "MessagePassingConfig",
    "OracleAgent",
    "RandomAgent",
    "TransformerAgent",
    "TransformerConfig",
    "WorkspaceAgent",
    "WorkspaceConfig",
    "check_parts",
]
