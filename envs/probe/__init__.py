"""Strategy selection: the agent chooses how much to pay, and for what, to answer queries of hidden difficulty."""

from .config import ProbeConfig
from .env import ProbeEnv
from .features import FEATURES, Public
from .rules import Fact, Move, QueryType
from .scripted import AlwaysLarge, BuildOnce, Escalate, InspectFirst, ProbeThenLarge
from .terms import Terms

__all__ = [
    "FEATURES",
    "AlwaysLarge",
    "BuildOnce",
    "Escalate",
    "Fact",
    "InspectFirst",
    "Move",
    "ProbeConfig",
    "ProbeEnv",
    "ProbeThenLarge",
    "Public",
    "QueryType",
    "Terms",
]
