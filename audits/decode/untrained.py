"""An agent as it might have been before training: the control for what its architecture alone makes decodable."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy

import torch
from torch import Tensor, nn

from tensegra import InputError
from tensegra.arguments import config_of, options_of
from tensegra.registry import assemble
from tensegra.rollout import Env, Task
from tensegra.runs import Pretrained


def untrained_weights(agent: nn.Module, env: Env | Task, seed: int) -> dict[str, Tensor]:
    """A fresh value for each weight that is not frozen, so that a borrowed model stays as it is.

    It is that of a newly built agent, where the agent can be built again from its config, since a constructor may wire
    priors in. Any other of torch's layers is reset, and any other weight is shuffled.
    """
    weights = dict(agent.named_parameters())
    weights = {name: weight for name, weight in weights.items() if weight.requires_grad} or weights
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        built = _rebuilt(agent, env)
        return {
            name: built[name] if name in built and built[name].shape == weight.shape else _redrawn(agent, name)
            for name, weight in weights.items()
        }


def _rebuilt(agent: nn.Module, env: Env | Task) -> dict[str, Tensor]:
    if isinstance(agent, Pretrained):
        with suppress(InputError):  # It keeps no config, or its constructor asks for more.
            options = options_of(type(agent), config_of(agent))
            return dict(assemble(type(agent), options, "agent", spec=env.spec, env=env).named_parameters())
    return {}


def _redrawn(agent: nn.Module, name: str) -> Tensor:
    path, _, own = name.rpartition(".")
    if isinstance(layer := agent.get_submodule(path), nn.Linear | nn.Embedding | nn.LayerNorm | nn.RNNCellBase):
        layer = deepcopy(layer).cpu()
        layer.reset_parameters()
        return layer.get_parameter(own)
    weight = agent.get_parameter(name).cpu()
    return weight.flatten()[torch.randperm(weight.numel())].view_as(weight)


@contextmanager
def swapped(agent: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Inside the block, the agent has these weights. A copy of it could be as large as the model that it borrows."""
    own = {name: agent.get_parameter(name).data for name in weights}
    try:
        for name, weight in weights.items():
            agent.get_parameter(name).data = weight.detach().to(own[name])
        yield
    finally:
        for name, weight in own.items():
            agent.get_parameter(name).data = weight
