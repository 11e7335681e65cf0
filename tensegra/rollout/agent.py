"""What an agent must do, and what it must declare."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout.messages import Action, Observation


@dataclass(frozen=True)
class Contract:
    """An agent's information contract: what it reads, the labels that it learned from, and its built-in assumptions.

    Every result carries it.
    """

    inputs: tuple[str, ...]
    supervision: tuple[str, ...] = ()
    priors: tuple[str, ...] = ()


def untouched(site: str, value: Any) -> Any:
    """The `Context.site` of a rollout with no intervention. An agent that is given it may take short cuts."""
    return value


@dataclass(frozen=True)
class Context:
    """Per-microstep services for `Agent.act`: the step index, keyed random draws and the intervention hook."""

    microstep: int
    uniform: Callable[[str, tuple[int, ...]], Tensor]
    """`uniform(stream, shape)` gives `[batch, *shape]` draws keyed by episode and microstep, so arms are paired."""
    site: Callable[[str, Any], Any] = untouched
    """`site(name, value)` gives the value to go on with."""
    explore: bool = False
    """Sample from the policy, rather than take its mode."""


@batched
class Decision:
    """An agent's output for one microstep."""

    action: Action
    memory: Any = None
    """Handed back at the next microstep."""
    conclusions: Int64[Tensor, "batch module"] | None = None
    """A `Conclusion` from each head that can end the episode."""
    belief_change: Float[Tensor, " batch"] | None = None
    expected_gain: Float[Tensor, " batch"] | None = None
    flops: Tensor | None = None
    """Each episode's floating-point operations in matrix products, padding excluded."""
    policy: Any = None
    """What a trainer needs to score this decision."""


@runtime_checkable
class Agent(Protocol):
    """A batched function from observation and memory to a decision. A `torch.nn.Module` runs on its own device."""

    @property
    def contract(self) -> Contract: ...

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites that `act` passes through `Context.site`."""

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        """Decide. `memory` is None at the first microstep."""


class PrivilegedAgent(ABC):
    """An agent that is handed the hidden state in place of an observation. It gives an upper bound on a score."""

    contract = Contract(inputs=("the environment's hidden state",))
    sites: tuple[str, ...] = ()

    @abstractmethod
    def act(self, state: Any, memory: Any, context: Context) -> Decision:
        """Decide. `memory` is None at the first microstep."""
