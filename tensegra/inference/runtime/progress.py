"""Everything that changes as a runtime steps, and the JSON form of a whole runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensegra.errors import InputError, check_format
from tensegra.inference.arrays import check_non_negative, distribution, matrix
from tensegra.inference.model import GenerativeModel
from tensegra.inference.runtime.config import AgentConfig
from tensegra.inference.runtime.matrices import Matrices
from tensegra.options import real_number, whole_number

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Progress:
    """Attributes are those of the latest step; before the first, the belief is D and there is no action.

    `hidden` is the sampled process's state, or None if the latest observation did not come from it. `draws` counts
    the samples taken so far, which with the seed is the whole random state.
    """

    t: int
    belief: Tensor
    action: int | None
    free_energy: float
    counts: Tensor
    hidden: int | None
    draws: int

    @classmethod
    def start(cls, model: GenerativeModel, draws: int = 0) -> "Progress":
        return cls(0, model.D[0], None, 0.0, torch.zeros_like(model.A[0]), None, draws)

    def sample(self, world: GenerativeModel, prior: Tensor, seed: int) -> tuple[int, int]:
        """The hidden process's next state and observation. With no state to go on from, one is drawn from `prior`."""
        if self.action is None:
            prior = world.D[0]
        elif self.hidden is not None:
            prior = world.B[0][:, self.hidden, self.action]
        generator = np.random.default_rng([seed, self.draws])
        state = _draw(generator, prior)
        return state, _draw(generator, world.A[0][:, state])


def to_json(matrices: Matrices, world: GenerativeModel, config: AgentConfig, progress: Progress) -> dict[str, Any]:
    custom = callable(config.action_selection)
    return {
        "format": FORMAT,
        "matrices": {name: getattr(matrices.model, name)[0].tolist() for name in "ABCD"},
        "world": {name: getattr(world, name)[0].tolist() for name in "AD"},
        "config": {key: value for key, value in vars(config).items() if not callable(value)},
        "functions": [*matrices.hooks, *(["action_selection"] if custom else [])],
        "progress": {k: v.tolist() if isinstance(v, Tensor) else v for k, v in vars(progress).items()},
    }


def from_json(data: Any, functions: Mapping[str, Any]) -> tuple[Matrices, GenerativeModel, AgentConfig, Progress]:
    """JSON holds only the names of a runtime's hooks and selection function; `functions` supplies them."""
    if not isinstance(data, Mapping) or "format" not in data:
        raise InputError("this is not a serialised AgentRuntime: it has no format")
    check_format("the serialised agent", data["format"], FORMAT)
    try:
        if missing := [name for name in data["functions"] if name not in functions]:
            raise InputError(
                f"the serialised agent used its own {', '.join(map(str, missing))}, which JSON cannot hold: "
                "build a runtime with the same functions, and call deserialize on that"
            )
        hooks = {name: functions[name] for name in data["functions"]}
        config = AgentConfig.with_defaults(**data["config"])
        config = replace(config, action_selection=hooks.pop("action_selection", config.action_selection))
        matrices = Matrices(Matrices.read(data["matrices"]).model, hooks)
        world = matrices.with_array("A", data["world"]["A"]).with_array("D", data["world"]["D"]).model
        return matrices, world, config, _progress(data["progress"], world)
    except (KeyError, TypeError) as error:
        raise InputError(f"the serialised agent has a missing or damaged field: {error}") from None


def _progress(saved: Any, model: GenerativeModel) -> Progress:
    def index(name: str, size: int) -> int | None:
        return None if saved[name] is None else whole_number(name, saved[name], 0, size - 1)

    return Progress(
        t=whole_number("t", saved["t"], 0),
        belief=distribution("belief", saved["belief"], model.states[0]),
        action=index("action", model.actions),
        free_energy=real_number("free_energy", saved["free_energy"], -1),
        counts=read_counts(saved["counts"], model),
        hidden=index("hidden", model.states[0]),
        draws=whole_number("draws", saved["draws"], 0),
    )


def read_counts(value: Any, model: GenerativeModel) -> Tensor:
    counts = matrix("obs_state_counts", value, 2)
    if counts.shape != model.A[0].shape:
        raise InputError(f"obs_state_counts has shape {list(counts.shape)}, expected {list(model.A[0].shape)}")
    check_non_negative("obs_state_counts", counts)
    return counts


def _draw(generator: np.random.Generator, weights: Tensor) -> int:
    return int(generator.choice(len(weights), p=(weights / weights.sum()).numpy()))
