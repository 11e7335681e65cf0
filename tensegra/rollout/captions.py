"""The optional protocol through which an environment names its candidates, for a report's episode viewer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from tensegra.rollout.episodes import Episodes


@dataclass(frozen=True)
class Caption:
    """One candidate in plain text. It is for a reader and never for an agent, so it may tell what is hidden."""

    name: str
    definition: str = ""
    """What it stands for throughout the episode, such as `n1 + 4`."""
    value: str = ""
    """What it holds in this state."""
    flaw: str = ""
    """What is wrong with that, if anything is."""


@runtime_checkable
class Captioned(Protocol):
    """An environment that can put a state into words."""

    def captions(self, state: Any, episode: Episodes) -> Mapping[int, Caption]:
        """By candidate, in reading order, for a batch of one episode. Those left out are shown only if they act."""
