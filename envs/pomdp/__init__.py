"""The field's classic problems: any POMDP in Cassandra's text format, with its model offered to the agent."""

from .env import PomdpConfig, PomdpEnv
from .problem import Problem
from .reader import load, parse

__all__ = ["PomdpConfig", "PomdpEnv", "Problem", "load", "parse"]
