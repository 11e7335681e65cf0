"""Pointer chasing: what a cursor refers to is known only once its last result has come back."""

from .env import PointersEnv
from .heap import PointersConfig

__all__ = ["PointersConfig", "PointersEnv"]
