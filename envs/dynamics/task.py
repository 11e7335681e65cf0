"""The dynamics task: predict every node's next value from the last four, given a graph of what drives what."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from tensegra.rollout import Directions, Episodes, Examples, Spec, Split

from .config import HISTORY, KEY_WIDTH, DynamicsConfig
from .recording import RecordedSeries
from .simulation import Simulation
from .windows import Forecast, ForecastTargets


class DynamicsTask:
    """A supervised task: forecast each node of a networked system from its history and the graph.

    An episode is one forecast. With several, the history of a later one would hold the target of an earlier.

    In a simulation, each of the edges among N nodes exists with probability 3 / (N − 1). A node with d inputs gives
    each a weight of 0.8 / d, times a factor from 0.8 to 1.2, times 1, −1 or 0 for an `excitatory`, `inhibitory` or
    `inert` edge. A trajectory is 40 steps after 32 of burn-in. Training draws from the windows of a fixed set of
    trajectories, and every selection or held-out episode has a new trajectory to itself.

    The metrics are squared errors, averaged over the nodes and divided by the mean square of the trajectory:

    - `mse` is that of the forecast. `utility` is its negative, so selection never sees the true law.
    - `noise_floor` is that of the true law, which no forecast beats in expectation.
    - `excess` is the forecast against the true law. It estimates `mse − noise_floor` with far less noise.
    - `strength/RELATION/HEAD` is each strength under `graph=learned`, and `strength/RELATION` the largest of the heads.

    A user's own series is scaled by its training part alone, and `mse` is in units of that part's variance. No window
    crosses from one part into another, and each is scored once. There is no `noise_floor` or `excess`.
    """

    predictor = "forecaster"
    supervision = ("each node's next value, noise included",)
    metric_directions: ClassVar[Directions] = {"mse": "lower", "excess": "lower", "noise_floor": "lower"}

    def __init__(self, config: DynamicsConfig | None = None) -> None:
        self.config = config = config or DynamicsConfig()
        named = {"edges": config.edges, "series": config.series}
        self.files: Mapping[str, Path] = {
            name: Path(file).expanduser() for name, file in named.items() if file is not None
        }
        self._source = RecordedSeries(config, *self.files.values()) if self.files else Simulation(config)
        self.spec = Spec(features=HISTORY, operations=(), relations=self._source.relations, key_width=KEY_WIDTH)
        self.batch_size = max(1, min(512, 2**18 // self._source.nodes**2))

    def examples(self, episodes: Episodes) -> Examples:
        """A `Window` and its `ForecastTargets` for each episode."""
        return self._source.examples(episodes)

    def example_ids(self, episodes: Episodes) -> Tensor | None:
        """A recording has only so many windows, and a simulation only so many training trajectories."""
        if isinstance(self._source, RecordedSeries):
            return self._source.windows(episodes)
        return episodes.index % self.config.trajectories if episodes.split == Split.TRAIN else None

    def fingerprints(self, split: Split) -> Tensor:
        """Of each row of a recording. A simulation draws each split from a stream of its own, and needs none."""
        if isinstance(self._source, RecordedSeries):
            return self._source.fingerprints[split]
        return torch.zeros(0, 1, dtype=torch.long)

    def losses(self, prediction: Forecast, targets: ForecastTargets) -> Mapping[str, Tensor]:
        """The squared error against the observed value."""
        return {"mse": (prediction.value - targets.value).square().mean()}

    def scores(self, prediction: Forecast, targets: ForecastTargets) -> Mapping[str, Tensor]:
        """`utility` uses observed values only, so that the choice of checkpoint never sees the noise-free ones."""

        def error(one: Tensor, other: Tensor) -> Tensor:
            return (one - other).square().mean(1) / targets.variance

        mse = error(prediction.value, targets.value)
        scores = {"mse": mse, "utility": -mse}
        if targets.expected is not None:
            scores["noise_floor"] = error(targets.expected, targets.value)
            scores["excess"] = error(prediction.value, targets.expected)
        if prediction.strength is not None:
            for name, strength in zip(self.spec.relations, prediction.strength.unbind(-1), strict=True):
                scores[f"strength/{name}"] = strength.amax(1)
                scores |= {f"strength/{name}/{head}": value for head, value in enumerate(strength.unbind(1))}
        return scores
