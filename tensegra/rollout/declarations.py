"""Small things that an environment, a task, an agent or a part may declare about itself. Each is optional."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeGuard, runtime_checkable

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.rollout.agent import Contract
from tensegra.rollout.env import Spec, Transition
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Action, Observation


@runtime_checkable
class HasSpec(Protocol):
    """An environment or a task, or an agent that keeps the `Spec` that it was built for."""

    @property
    def spec(self) -> Spec: ...


@runtime_checkable
class HasContract(Protocol):
    """An agent or a predictor."""

    @property
    def contract(self) -> Contract: ...


@runtime_checkable
class HasPriors(Protocol):
    """An environment whose features or masks help an agent, or a part with an assumption built in."""

    @property
    def priors(self) -> Sequence[str]:
        """One line for each, which joins the contract of every result."""


@runtime_checkable
class HasSupervision(Protocol):
    """A task that says what its targets are, or a part that was trained before it joined the agent."""

    @property
    def supervision(self) -> Sequence[str]:
        """One line for each source of labels, for the contract."""


@runtime_checkable
class HasBatchSize(Protocol):
    """An environment or a task for which the default of 256 episodes at once is too many, or too few."""

    @property
    def batch_size(self) -> int: ...


@runtime_checkable
class HasSizes(Protocol):
    """An environment that knows how large its episodes are, so that a batch can hold episodes of like size."""

    def sizes(self, episodes: Episodes) -> Int64[Tensor, " batch"] | None:
        """None if it would have to make them to tell."""


@runtime_checkable
class NamesFeatures(Protocol):
    """An environment that names the columns of what it shows, so that other code can read or edit one."""

    @property
    def feature_names(self) -> Sequence[str]:
        """Those of `Observation.features`."""

    @property
    def return_names(self) -> Sequence[str]:
        """Those of `Returns.content`."""


@runtime_checkable
class NamesPredictor(Protocol):
    """A task that says which `agent=` to suggest to a user who has chosen one that cannot predict."""

    @property
    def predictor(self) -> str: ...


@runtime_checkable
class HasNoPolicy(Protocol):
    """An agent that learns something else, such as a model to plan with, and says which `algorithm=` trains it."""

    @property
    def trained_by(self) -> str: ...


@runtime_checkable
class Ragged(Protocol):
    """An environment whose episodes differ so much in length that those that have ended should leave the batch."""

    @property
    def ragged(self) -> bool: ...


@runtime_checkable
class ReadsOut(Protocol):
    """An environment that scores what the agent reads out at an episode's end, so `algorithm=supervised` trains it."""

    @property
    def reads_out(self) -> bool: ...

    def losses(self, state: Any, policy: Any) -> Mapping[str, Float[Tensor, " batch"]]:
        """By name, each episode's loss if this microstep's policy is its last."""

    def work(self, state: Any) -> Int64[Tensor, " batch"]:
        """Each new episode's microsteps times its nodes and edges. The memory for its gradient follows this."""


@runtime_checkable
class Narrows(Protocol):
    """An agent that can go on after some episodes have left its batch."""

    def narrowed(self, memory: Any, rows: Int64[Tensor, " kept"]) -> Any:
        """The memory of these episodes alone. `rows` is in rising order."""


class OnDevice(Protocol):
    """A batch of episodes on an accelerator, from its first `state`. `observe` and `step` never wait for the host."""

    @property
    def state(self) -> Any: ...

    def observe(self, state: Any) -> Observation: ...

    def step(self, state: Any, action: Action) -> Transition: ...

    def finish(self, state: Any) -> tuple[Any, Float[Tensor, " batch"]]:
        """Once all have ended: the environment's own state, and any reward that `step` has left out.

        Metrics are taken from that state, so an episode's must not change after its end.
        """


@runtime_checkable
class StaysOnDevice(Protocol):
    """An environment that can play some batches where the agent is."""

    def on_device(self, state: Any, device: torch.device) -> OnDevice | None:
        """From a state that `reset` gave. None if this batch needs the host."""


@runtime_checkable
class LabelsOnDevice(Protocol):
    """An `Oracle` that `StaysOnDevice`, and says whether its `labels` takes the states there too, with no wait."""

    labels_on_device: bool


def reads_out(env: object) -> TypeGuard[ReadsOut]:
    """Whether it says that it does."""
    return isinstance(env, ReadsOut) and env.reads_out


def priors_of(subject: object) -> tuple[str, ...]:
    """What it declares, if anything."""
    return as_lines(subject.priors) if isinstance(subject, HasPriors) else ()


def as_lines(declared: Sequence[str]) -> tuple[str, ...]:
    """One line may come by itself, as it does when a tuple lacks its comma."""
    return (declared,) if isinstance(declared, str) else tuple(declared)
