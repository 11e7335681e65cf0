"""What passes between an environment and an agent. All of it is public."""

import numpy as np
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.symbolic import Proposals


@batched
class Returns:
    """The results that came back at this microstep. Each is shown once; holding it is the agent's business."""

    arrived: Bool[Tensor, "batch candidate"]
    content: Float[Tensor, "batch candidate content"]
    """The result's type and value as features; zeros where nothing arrived."""


@batched
class Observation:
    """What an agent is shown: one token for each candidate, which is a thing that it can act on.

    An environment with a flat action space has one token, and sets little else.
    """

    features: Float[Tensor, "batch candidate feature"]
    present: Bool[Tensor, "batch candidate"]
    """False on padding."""
    keys: Float[Tensor, "batch candidate key"] | None = None
    """Opaque identities, to be matched with the graph's. If either change, tokens are bound afresh."""
    graph: RuntimeGraph | None = None
    """It may change. Like the keys, show the same object until it does: agents look through each new one."""
    verdicts: Int64[Tensor, "batch candidate"] | None = None
    """The executor's `Verdict` on each proposal of the last microstep."""
    returns: Returns | None = None
    available: Bool[Tensor, "batch candidate operation"] | None = None
    """The operations that the public rules allow now; None allows all."""
    edge_features: Float[Tensor, "batch edge feature"] | None = None
    """In the order of the graph's edges. Like the graph, the same object for as long as it is unchanged."""
    text: NDArray[np.object_] | None = None
    """One string an episode, as from `np.array(texts, dtype=object)`."""
    spans: Int64[Tensor, "batch candidate 2"] | None = None
    """`text[start:end]` mentions the candidate. (0, 0) where nothing does, and on padding."""


@batched
class Action(Proposals):
    """Typed proposals under a commit mask. A flat action is one candidate with no operands."""

    report: Int64[Tensor, "batch candidate"] | None = None
    """A class read out of each candidate's state, where `Spec.reports` asks for one."""
    stop: Bool[Tensor, " batch"] | None = None
    """This microstep is the last, by the agent's choice. The loop sets it from the halting strategy."""
    readout: Float[Tensor, "batch candidate readout"] | None = None
    pooled: Float[Tensor, "batch pooled"] | None = None
    """Like `readout`, where the `Spec` asks for it. Neither is sampled, so only `algorithm=supervised` trains them."""
