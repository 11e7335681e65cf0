"""What `tensegra audit` asks of an audit, ours or a plug-in's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import Tensor

from tensegra.analysis import Interval
from tensegra.rollout import Env, Episodes

Play = Callable[..., dict[str, Tensor]]
"""`play(episodes, interventions=…)` is `evaluate` with the environment, agent and halting strategy filled in."""


@dataclass(frozen=True)
class Findings:
    """The raw records by condition, and the figures computed from them."""

    records: dict[str, dict[str, Tensor]]
    metrics: dict[str, Interval]


@runtime_checkable
class Audit(Protocol):
    """Plays the same episodes under several conditions."""

    @property
    def conditions(self) -> tuple[str, ...]: ...

    def population(self, env: Env) -> Env:
        """The episodes on which the audit can matter. An `InputError` says why it does not apply."""

    def run(self, env: Env, play: Play, episodes: Episodes) -> Findings: ...
