"""Random sparse systems that follow x' = 0.5 x + 0.5 tanh(W x) + noise."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched, take
from tensegra.rollout import Episodes, Examples, Split

from .config import HISTORY, DynamicsConfig, Mechanism
from .windows import ForecastTargets, Window, draw_keys, show

NOISE, BURN_IN, STEPS = 0.01, 32, 40
_DEGREE, _ROW_SUM, _SPREAD = 3, 0.8, 0.2
_GAINS = {Mechanism.EXCITATORY: 1.0, Mechanism.INHIBITORY: -1.0, Mechanism.INERT: 0.0}


@batched
class Trajectories:
    """Systems and their runs, in the system's own units."""

    graph: RuntimeGraph
    weights: Float[Tensor, "batch node node"]
    states: Float[Tensor, "batch step node"]


class Simulation:
    """A training episode is a window of one of a fixed set of trajectories. Any other has a trajectory to itself."""

    def __init__(self, config: DynamicsConfig) -> None:
        self.config, self.nodes = config, config.nodes
        self.relations = tuple(map(str, config.mechanisms))
        self._training_set: tuple[int, Trajectories] | None = None

    def examples(self, episodes: Episodes) -> Examples:
        """Values are given in units of the noise."""
        runs = self._training(episodes) if episodes.split == Split.TRAIN else self.run(episodes)
        steps = episodes.integers("window", STEPS - HISTORY)[:, None] + torch.arange(HISTORY + 1)
        window = runs.states.take_along_dim(steps[..., None], 1)
        expected = _advance(window[:, -2], runs.weights)
        outcome = ForecastTargets(window[:, -1] / NOISE, runs.states.square().mean((1, 2)) / NOISE**2, expected / NOISE)
        return Examples(Window(window[:, :-1].mT / NOISE, runs.graph), outcome)

    def run(self, episodes: Episodes) -> Trajectories:
        """One trajectory for each episode."""
        config, nodes, kinds = self.config, self.nodes, len(self.relations)
        owners = episodes
        if config.system is not None:
            # No episode has a negative index, so a fixed system is never one of the fresh ones.
            owners = Episodes(config.system, Split.HELD_OUT, torch.full_like(episodes.index, -1))
        linked = owners.uniform("edges", shape=(nodes, nodes)) < _DEGREE / (nodes - 1)
        linked &= ~torch.eye(nodes, dtype=torch.bool)
        kind = owners.integers("kinds", kinds, (nodes, nodes))
        size = 1 + _SPREAD * (2 * owners.uniform("sizes", shape=(nodes, nodes)) - 1)
        gain = torch.tensor([_GAINS[mechanism] for mechanism in config.mechanisms])[kind]
        weights = _ROW_SUM * linked * size * gain / linked.sum(-1, keepdim=True).clamp(min=1)

        states = [torch.zeros(len(episodes), nodes)]
        for noise in (NOISE * episodes.normal("noise", shape=(BURN_IN + STEPS, nodes))).unbind(1):
            states.append(_advance(states[-1], weights) + noise)
        adjacency = linked[:, None] & (kind[:, None] == torch.arange(kinds)[:, None, None])
        graph = show(adjacency.float(), draw_keys(owners, "keys", nodes), self.relations, config, owners)
        return Trajectories(graph, weights, torch.stack(states[-STEPS:], 1))

    def _training(self, episodes: Episodes) -> Trajectories:
        size = self.config.trajectories
        if self._training_set is None or self._training_set[0] != episodes.seed:
            self._training_set = episodes.seed, self.run(replace(episodes, index=torch.arange(size)))
        return take(self._training_set[1], episodes.index % size)


def _advance(state: Tensor, weights: Tensor) -> Tensor:
    return 0.5 * state + 0.5 * (weights * state[:, None]).sum(-1).tanh()
