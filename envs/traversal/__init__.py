"""Binding stability: a recurrent state follows relations through a shuffled memory, one step a hop."""

from .task import TraversalConfig, TraversalTask
from .walker import Walker, WalkerConfig

__all__ = ["TraversalConfig", "TraversalTask", "Walker", "WalkerConfig"]
