"""The six replaceable parts of the workspace agent. Each is an `nn.Module` whose `forward` follows a protocol here.

In one microstep, for a workspace of one row a candidate:

    tokens  = perception(observation)
    binding = grounding(observation, state, binding)            # if there is a graph
    encoded = encoder(observation.returns, held)                # if there are returns
    state   = cell(state, tokens + encoded, read=attention)
    policy  = proposer(state + tokens, observation, neighbours)

A part's constructor gets the arguments that it names, of `width`, `spec`, `features`, `key_width` and `return_width`.
Its other arguments are its options. It may also declare `priors` and `supervision`, which join the agent's contract.
Its output is a site, and so is that of each module inside it.

An encoder that names `hold` gets `agent.returns`, and a proposer that names `gate` gets `agent.gate`. An option may
itself have a `_target_`. A part with `stored_options()` adds to a checkpoint those that it settled as it was built.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, cast, runtime_checkable

from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.attention import IndexBinding, TokenEdges
from tensegra.batches import batched
from tensegra.rollout import Observation, Returns
from tensegra.workspace.policy import Policy

Rows = Float[Tensor, "batch row width"]


class PerceptionPart(Protocol):
    """Turns the observation into one token a candidate."""

    def forward(self, observation: Observation) -> Rows: ...


@runtime_checkable
class Reads(Protocol):
    """A perception part with work to do once an episode: `forward` gets what this gives, after the observation."""

    def prepare(self, observation: Observation, previous: Any) -> Any:
        """`previous` is what it gave at the last microstep, or None. Its arrays lead with the batch axis."""


@runtime_checkable
class PinsOptions(Protocol):
    """A part that settles some options as it is built, such as a model's revision."""

    def stored_options(self) -> dict[str, Any]:
        """The options that a checkpoint is to hold, over those that were given."""


@batched
class Binding:
    """Which of the graph's entities each token stands for."""

    query: IndexBinding
    """As the token that reads: it gets the edges that leave these entities."""
    key: IndexBinding
    """As the token that is read."""
    logits: tuple[Tensor, ...] = ()
    """Any `[batch, row, entity + 1]` logits for imitation to train towards `Labels.entity`. The last column is null."""
    soft: bool = False
    """The weights are probabilities: a row attends and points to a neighbour in proportion to its binding's."""
    loss: Float[Tensor, " batch"] | None = None
    """The grounding's own, which needs no labels. Every algorithm adds it."""


class GroundingPart(Protocol):
    """Binds tokens to entities. The graph's edges are then carried onto the tokens, with the bindings' weights."""

    def forward(self, observation: Observation, state: Rows, previous: Binding | None) -> Binding:
        """`state` is the workspace as the last microstep left it. Return `previous` itself to keep it, at no cost.

        `previous` is None at the first microstep, whenever a bound graph has changed, and when any key has.
        """


@dataclass(frozen=True)
class Scope:
    """What the rows of the workspace may read in one microstep."""

    present: Bool[Tensor, "batch row"]
    """False on padding."""
    edges: TokenEdges | None
    """The related pairs of rows, under each relation and then each inverse. None if there is no graph.

    Where the environment has features on its edges, they are in `edges.features`.
    """


class AttentionPart(Protocol):
    """Gives each row what it reads of the others. The cell calls it, as `read(rows)`."""

    def forward(self, rows: Rows, scope: Scope) -> Rows: ...


@runtime_checkable
class Prepares(Protocol):
    """An attention part with work to do once a microstep, or a memory: `forward` gets what this gives as `scope`."""

    def prepare(self, inputs: Rows, scope: Scope, previous: Any) -> Any:
        """`previous` is what it gave at the last microstep, or None. Its tensors lead with the batch axis."""


class CellPart(Protocol):
    """Moves the workspace one step on. It is applied `depth` times a microstep, to a state that starts as zeros."""

    def forward(self, state: Rows, inputs: Rows, read: Callable[[Tensor], Tensor]) -> Rows: ...


class EncoderPart(Protocol):
    """Turns the executor's returns into an input for each row."""

    def forward(self, returns: Returns, held: Any) -> tuple[Rows, Any]:
        """The encoding, and the `held` of the next microstep: None, or tensors that lead with the batch axis."""


class ProposerPart(Protocol):
    """Turns each row into a distribution over typed proposals."""

    def forward(self, rows: Rows, observation: Observation, edges: TokenEdges | None) -> Policy:
        """`edges` join each row to those that it reads, among which its operands lie. None if there is no graph."""


@runtime_checkable
class Local(Protocol):
    """A part that can be run on a window of the workspace. If all six are, a large workspace's idle rows may rest.

    With `reads_locally = True` in its class, a part promises that what it gives a row depends only on:

        perception  that row's `features`, `verdicts`, `returns` and `available`; a window's observation has no more
        grounding   nothing, after the first time: it returns `previous` whenever it has one
        attention   that row and those that it reads along `scope.edges`; `prepare` may be given no `previous`
        cell        that row's state and input, and what one call of `read` gives it
        encoder     that row's return and its `held`, whose tensors are `[batch, row, ...]`
        proposer    that row, what it is shown, and the rows that it reads along `edges`; a `stop` needs its `row_stop`

    A subclass does not inherit the promise, since it may read more. `check_parts` tests how far a change spreads.
    """

    @property
    def reads_locally(self) -> bool: ...


def is_local(part: object) -> bool:
    """Whether the part's own class says so."""
    return "reads_locally" in vars(type(part)) and cast(Local, part).reads_locally is True


PROTOCOLS: dict[str, type] = {
    "perception": PerceptionPart,
    "grounding": GroundingPart,
    "attention": AttentionPart,
    "cell": CellPart,
    "encoder": EncoderPart,
    "proposer": ProposerPart,
}
"""By role, which is the part's name in a config, in the agent's arguments and among its attributes."""
