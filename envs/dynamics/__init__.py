"""Structural attention: forecast a networked system, simulated or your own, with and without its graph."""

from .config import DynamicsConfig
from .forecaster import Forecaster, ForecasterConfig
from .task import DynamicsTask

__all__ = ["DynamicsConfig", "DynamicsTask", "Forecaster", "ForecasterConfig"]
