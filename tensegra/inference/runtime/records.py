"""What an `AgentRuntime` reports, all in plain Python numbers."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tensegra.errors import InputError


@dataclass(frozen=True)
class AgentStep:
    """The record of one step.

    At step `t` the agent saw `obs`, came to believe `state_dist` at `free_energy`, and then chose `action`.
    """

    t: int
    state_dist: list[float]
    obs: int
    action: int
    free_energy: float


@dataclass(frozen=True)
class EpisodeResult:
    """One episode. `obs_state_counts[o][s]` adds up the posterior of `s` over the steps that observed `o`."""

    steps: list[AgentStep]
    final_posterior: list[float]
    obs_counts: list[float]
    obs_state_counts: list[list[float]]
    mean_free_energy: float
    final_free_energy: float


@dataclass(frozen=True)
class EpisodeMetrics:
    """Summary figures of one episode. `action_entropy` is that of the episode's action frequencies, in nats."""

    episode_id: int
    n_steps: int
    mean_free_energy: float
    final_free_energy: float
    n_unique_obs: int
    action_entropy: float

    def to_csv_row(self) -> dict[str, int | float]:
        """A row for `csv.DictWriter`."""
        return asdict(self)


@dataclass(frozen=True)
class MultiEpisodeResult:
    """The record of a run of several episodes.

    Each trajectory has one entry an episode: its mean free energy, its last, and D after learning from it.
    """

    episodes: list[EpisodeResult]
    vfe_trajectory: list[float]
    final_vfe_trajectory: list[float]
    D_trajectory: list[list[float]]
    learning_rate: float

    def episodes_metrics(self) -> list[EpisodeMetrics]:
        """The `EpisodeMetrics` of each episode."""
        return [
            EpisodeMetrics(
                episode_id=index,
                n_steps=len(episode.steps),
                mean_free_energy=episode.mean_free_energy,
                final_free_energy=episode.final_free_energy,
                n_unique_obs=len({step.obs for step in episode.steps}),
                action_entropy=_entropy([step.action for step in episode.steps]),
            )
            for index, episode in enumerate(self.episodes)
        ]


@dataclass(frozen=True)
class RunMetrics:
    """The metrics of a run's episodes, to summarise or plot."""

    episodes: Sequence[EpisodeMetrics]
    total_steps: int

    def summary_statistics(self) -> dict[str, float]:
        """`mean`, `std` (of the population), `min` and `max` of the episodes' mean free energies."""
        values = [float(episode.mean_free_energy) for episode in self.episodes]
        if not values:
            raise InputError("there are no episodes to summarise")
        spread = statistics.pstdev(values)
        return {"mean": statistics.fmean(values), "std": spread, "min": min(values), "max": max(values)}

    def plot_free_energy(self) -> Any:
        """A matplotlib `Figure` of mean and final free energy by episode. It needs no display; call its `savefig`."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        figure = Figure(figsize=(6, 3.5), layout="constrained")
        axes = figure.subplots()
        ids = [episode.episode_id for episode in self.episodes]
        axes.plot(ids, [episode.mean_free_energy for episode in self.episodes], marker=".", label="mean")
        axes.plot(ids, [episode.final_free_energy for episode in self.episodes], ".--", label="final step")
        axes.set(xlabel="episode", ylabel="variational free energy (nats)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
        return figure


def _entropy(actions: list[int]) -> float:
    return math.fsum(n / len(actions) * math.log(len(actions) / n) for n in Counter(actions).values())
