"""Supervised tasks: batches with a loss. They share the trainer and the run folders with environments, not the loop."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from tensegra.batches import batched, move
from tensegra.errors import InputError
from tensegra.rollout.agent import Contract
from tensegra.rollout.env import Spec
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.loop import device_of
from tensegra.rollout.sites import Coverage, Intervention, intervene


@batched
class Examples:
    """A batch of inputs and targets, one row an episode. A predictor is handed the inputs, and never the targets."""

    inputs: Any
    targets: Any


@runtime_checkable
class Task(Protocol):
    """A supervised problem: examples, losses and scores, with no closed loop. It is chosen with `env=`."""

    @property
    def spec(self) -> Spec: ...

    def examples(self, episodes: Episodes) -> Examples:
        """On the CPU. Each row depends on its own episode only."""

    def losses(self, prediction: Any, targets: Any) -> Mapping[str, Tensor]:
        """Scalars by name. Training descends their sum."""

    def scores(self, prediction: Any, targets: Any) -> Mapping[str, Tensor]:
        """One figure an episode under each name. Checkpoints are selected by `utility`, of which more is better."""


@runtime_checkable
class Predictor(Protocol):
    """A model for a supervised `Task`: a function from inputs to a prediction. It is chosen with `agent=`."""

    @property
    def contract(self) -> Contract: ...

    def predict(self, inputs: Any) -> Any: ...


def predict(
    task: Task,
    predictor: object,
    episodes: Episodes,
    interventions: Mapping[str, Intervention] | None = None,
    coverage: Coverage | None = None,
) -> tuple[Any, Any]:
    """The prediction for these episodes and their targets, both on the predictor's device. Gradients flow.

    The sites of `interventions` are the predictor's submodules, and their `Moment.state` is the `Examples`. One that
    never applies is refused, unless there is a `coverage` to note it in.
    """
    if not isinstance(predictor, Predictor):
        raise InputError(f"{type(task).__name__} is a supervised task, and {type(predictor).__name__} cannot predict")
    examples = move(task.examples(episodes), device_of(predictor))
    if not interventions:
        return predictor.predict(examples.inputs), examples.targets
    with intervene(predictor, interventions, episodes, state=examples, must_apply=coverage is None) as met:
        prediction = predictor.predict(examples.inputs)
    if coverage is not None:
        coverage.add(met)
    return prediction, examples.targets
