"""What an environment must do, and the optional protocols through which it offers hidden knowledge."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Action, Observation


@dataclass(frozen=True)
class Spec:
    """The sizes and names that an agent is built for. A zero or an empty tuple means that the part is absent."""

    features: int
    operations: tuple[str, ...]
    arities: tuple[int, ...] = ()
    """How many operands each operation takes."""
    relations: tuple[str, ...] = ()
    key_width: int = 0
    return_width: int = 0
    reports: int = 0
    hints: tuple[str, ...] = ()
    """Binary facts about each candidate that the oracle labels, as auxiliary targets."""
    gated: bool = False
    """The agent chooses which candidates commit. Otherwise every candidate does, at every microstep."""
    stoppable: bool = False
    """The agent chooses when the episode ends."""
    bound: bool = False
    """Candidate i is entity i of the graph, so there are no keys."""
    edge_features: int = 0
    readout: int = 0
    """How many numbers are read out of each candidate's state. The environment says what they mean."""
    pooled: int = 0
    """The same, out of all the candidates together."""

    @property
    def arity(self) -> int:
        """The length of an action's operand axis."""
        return max(self.arities, default=0)

    @property
    def operand_counts(self) -> tuple[int, ...]:
        """`arities`, with a zero for each operation where that is empty."""
        return self.arities or (0,) * len(self.operations)


@batched
class Transition:
    """The outcome of one microstep."""

    state: Any
    reward: Float[Tensor, " batch"]
    terminated: Bool[Tensor, " batch"]
    truncated: Bool[Tensor, " batch"]
    """The episode was cut off by a limit, not ended by its own rules."""


@runtime_checkable
class Env(Protocol):
    """An environment: pure functions on a batch of explicit states.

    A state is a nest of `batched` records on the CPU, so a branch is `take(state, rows)`. Rows whose episode has ended
    are still stepped, and the loop ignores what they give.
    """

    @property
    def spec(self) -> Spec: ...

    def reset(self, episodes: Episodes) -> Any:
        """The initial state. Each row depends on its own episode only."""

    def observe(self, state: Any) -> Observation:
        """The public part of a state."""

    def step(self, state: Any, action: Action) -> Transition:
        """One microstep."""

    def metrics(self, state: Any) -> Mapping[str, Tensor]:
        """One figure an episode under each name, from its final state. NaN means that it does not apply.

        `DeclaresDirections` says which way each is better.
        """


@batched
class Labels:
    """What the oracle would do in a state, head by head. -1 marks a class or pointer that has no label."""

    operation: Int64[Tensor, "batch candidate"]
    operands: Int64[Tensor, "batch candidate operand"]
    ready: Bool[Tensor, "batch candidate"]
    fit: Int64[Tensor, "batch candidate"] | None = None
    """1 if the operands' types fit the operation, 0 if not."""
    stop: Bool[Tensor, " batch"] | None = None
    report: Int64[Tensor, "batch candidate"] | None = None
    hints: Bool[Tensor, "batch candidate hint"] | None = None
    entity: Int64[Tensor, "batch candidate"] | None = None
    """The entity that each token stands for; the number of entities stands for null."""
    regret: Float[Tensor, "batch candidate operation"] | None = None
    """What each operation loses against the best, where the oracle knows."""

    def action(self) -> Action:
        """The oracle's own action."""
        return Action(self.operation.clamp(min=0), self.operands, self.ready, report=self.report, stop=self.stop)


@runtime_checkable
class Oracle(Protocol):
    """An environment that can label any state, including those that only a learner reaches."""

    def labels(self, state: Any) -> Labels: ...
