"""The optional protocol through which an environment offers its public generative model.

The model is public in that it follows from observations alone: the object that an environment hands over is never
shown a state. At each microstep the agent does this, where `before` is the last observation and `now` the present one:

    evidence = public.evidence(before, now)
    prior    = predict(public.model(before), belief, evidence.action)       # at first, D of public.model(now)
    belief   = infer(public.model(before), prior, evidence.outcome, evidence.action)
    belief   = evidence.renewal @ belief                                    # where there is one
    G        = closed_loop_free_energy(public.model(now), belief, depth, objective, public.leaves(...))

It then takes the action with the least G among those that `Observation.available` allows.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.inference import GenerativeModel, LeafValues, Objective
from tensegra.rollout import Observation


@dataclass(frozen=True)
class Planning:
    """The planner's settings that suit an environment. The agent's config can override each."""

    beta: float = 0.0
    """The weight of information gain, in units of reward a nat."""
    discount: float = 1.0
    depth: int = 1
    """Actions of closed-loop look-ahead before the leaf values. With 0, the leaf values alone choose."""


@batched
class Evidence:
    """What one microstep revealed, in the terms of the model under which its action was chosen."""

    action: Int64[Tensor, " batch"]
    """As the environment got it, which under an intervention is not the one that the agent chose."""
    outcome: Int64[Tensor, " batch"] | Int64[Tensor, "batch modality"]
    renewal: Float[Tensor, "batch next state"] | None = None
    """A change of state after the outcome, which no action causes and plans do not look past; columns sum to 1.

    When one task ends and the next begins, it redraws what is private to a task and keeps what tasks share. Rows that
    go on as they are hold the identity. It also leads from the last model's states to the next one's, if they differ.
    It needs models of one factor.
    """


class PublicModel(Protocol):
    """All that an agent may know of an environment with a flat action space. Actions are numbered as operations."""

    @property
    def planning(self) -> Planning: ...

    def model(self, observation: Observation) -> GenerativeModel:
        """The model from this situation on: one for the batch, or one a row.

        Rewards and prices are its R (or C), and its `available` bars actions during look-ahead. D is read at the first
        microstep only. Several factors are filtered by mean field, so put those whose correlation matters into one.
        """

    def evidence(self, before: Observation, now: Observation) -> Evidence:
        """What happened between two successive observations. Rows whose episode is over may hold any valid indices."""

    def leaves(self, observation: Observation, model: GenerativeModel, objective: Objective) -> LeafValues | None:
        """What a belief is worth where look-ahead stops; None for nothing. `model` is that of `observation`."""


@runtime_checkable
class FiniteHorizon(Protocol):
    """A public model whose episodes end at a known microstep. Plans stop there, and `leaves_for` replaces `leaves`."""

    def steps_left(self, microstep: int) -> int:
        """How many actions to plan for, the present one included."""

    def leaves_for(self, steps: int, objective: Objective) -> LeafValues:
        """What a belief is worth with `steps` actions left, which is at least 1."""


@runtime_checkable
class OffersPublicModel(Protocol):
    """An environment whose rules are public knowledge."""

    def public_model(self) -> PublicModel: ...
