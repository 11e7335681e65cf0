"""Agents, all behind `tensegra.rollout.Agent`."""

from tensegra.agents.scripted import OracleAgent, RandomAgent
from tensegra.agents.workspace import WorkspaceAgent, WorkspaceConfig

__all__ = ["OracleAgent", "RandomAgent", "WorkspaceAgent", "WorkspaceConfig"]
