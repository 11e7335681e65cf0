"""A user's own time series, cut in order of time into training, selection and held-out parts."""

import math
from pathlib import Path

import torch

from tensegra.batches import take
from tensegra.errors import InputError
from tensegra.rollout import Episodes, Examples, Split

from .config import HISTORY, DynamicsConfig
from .fingerprints import fingerprint_rows
from .tables import read_tables
from .windows import ForecastTargets, Window, draw_keys, show

_FARTHEST = 1e6


class RecordedSeries:
    """No window crosses from one part into another, and the training part alone sets each node's mean and scale."""

    def __init__(self, config: DynamicsConfig, edges_file: Path, series_file: Path) -> None:
        edges, series = read_tables(edges_file, series_file)
        self.nodes, self.relations = len(series.nodes), edges.relations

        rows = len(series.values)
        sizes = _sizes(rows, config.shares)
        if min(sizes) <= HISTORY:
            least = math.ceil(round((HISTORY + 1) / min(*config.shares, 1 - sum(config.shares)), 6))
            raise InputError(
                f"{series.end}: the series is too short. It has {rows} rows of values, and needs {least} for its "
                f"training, selection and held-out parts to have {HISTORY + 1} each"
            )
        training = series.values[: sizes[0]]
        constant = (training == training[0]).all(0)
        standard = (series.values - training.mean(0)) / training.std(0, correction=0).masked_fill(constant, 1)
        for name, column in zip(series.nodes, standard.T, strict=True):
            if not column.abs().max() < _FARTHEST:
                raise InputError(
                    f"{series_file}: {name!r} strays over {_FARTHEST:,.0f} deviations from its training mean"
                )
        fingerprints = torch.from_numpy(fingerprint_rows(series.values.numpy()))
        self.fingerprints: dict[Split, torch.Tensor] = dict(zip(Split, fingerprints.split(sizes), strict=True))
        self._parts = dict(zip(Split, standard.float().split(sizes), strict=True))
        # Shuffled, so that a few episodes are a sample of the whole part and not its beginning.
        once = Episodes.range(1)
        self._starts = {
            split: once.permutation(split, (len(part) - HISTORY,))[0] for split, part in self._parts.items()
        }
        keys = torch.cat([draw_keys(once, f"key of {name}", 1) for name in series.nodes], 1)
        owner = Episodes.range(1, seed=config.system or 0)
        self._graph = show(edges.adjacency[None], keys, self.relations, config, owner)

    def windows(self, episodes: Episodes) -> torch.Tensor:
        """The row of its part at which each episode starts. Training draws at random, and the others take turns."""
        starts = self._starts[episodes.split]
        if episodes.split == Split.TRAIN:
            return starts[[seed % len(starts) for seed in episodes.seeds("window")]]
        return starts[episodes.index % len(starts)]

    def examples(self, episodes: Episodes) -> Examples:
        """Outside training each window is scored once, and further episodes are left blank."""
        index = episodes.index
        window = self._parts[episodes.split][self.windows(episodes)[:, None] + torch.arange(HISTORY + 1)]
        scored = (index < len(self._starts[episodes.split])) | (episodes.split == Split.TRAIN)
        outcome = ForecastTargets(window[:, -1].clone(), torch.where(scored, 1.0, torch.nan))
        return Examples(Window(window[:, :-1].mT.clone(), take(self._graph, torch.zeros_like(index))), outcome)


def _sizes(rows: int, shares: tuple[float, float]) -> list[int]:
    later = [math.floor(round(rows * share, 6)) for share in shares]
    return [rows - sum(later), *later]
