"""Halting strategies by name, those of plug-ins included. The registry of other parts must not import torch."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from tensegra.halting import Strategy, from_config, register


def build_halting(settings: Mapping[str, Any]) -> Strategy:
    """The halting strategy that `settings["_target_"]` names, which may be a plug-in's."""
    _register_halting()
    return from_config(settings)


@cache
def _register_halting() -> None:
    for entry in entry_points(group="tensegra.halting"):
        register(entry.load(), name=entry.name)
