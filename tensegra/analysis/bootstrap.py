"""The two-level bootstrap: each draw resamples seeds, and one set of configurations that all seeds and arms share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tensegra.errors import InputError

DRAWS = 20_000
_CELLS = 1_000_000
"""The size of the largest array that a block of draws makes."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One metric of one arm. A seed's figure is `Σ totals / Σ weights`, over the configurations."""

    totals: Float[np.ndarray, "seed configuration"]
    weights: Float[np.ndarray, "seed configuration"]

    @classmethod
    def of(cls, figures: ArrayLike, counts: ArrayLike | None = None) -> "Sample":
        """From `[seed, configuration]` figures, NaN where the metric does not apply.

        With `counts`, each figure is a share of that many events, and a seed's figure is the share of all its events.
        """
        values = np.asarray(figures, dtype=float)
        weights = np.ones_like(values) if counts is None else np.asarray(counts, dtype=float)
        if values.ndim != 2 or not values.size:
            raise InputError(f"figures must have shape [seed, configuration], got {list(values.shape)}")
        if weights.shape != values.shape:
            raise InputError(f"counts must have shape {list(values.shape)}, got {list(weights.shape)}")
        if np.isinf(values).any() or np.isinf(weights).any():
            raise InputError("an infinite figure has no mean")
        if (weights < 0).any():
            raise InputError(f"counts cannot be negative, got {np.nanmin(weights):g}")
        applies = ~np.isnan(values) & (weights > 0)
        return cls(np.where(applies, values * weights, 0.0), np.where(applies, weights, 0.0))

    def by_seed(self) -> Float[np.ndarray, " seed"]:
        """NaN for a seed in which the metric never applied."""
        return _ratio(self.totals.sum(1), self.weights.sum(1))


def resample(samples: Sequence[Sample], draws: int, seed: int) -> Iterator[Float[np.ndarray, "draw sample seed"]]:
    """The figure of each drawn seed on the drawn configurations, a block of draws at a time.

    The draws depend on `seed` and the shape alone. They come from `RandomState`, whose stream NumPy never changes.
    """
    seeds, configurations = shape = samples[0].totals.shape
    if strays := [sample.totals.shape for sample in samples if sample.totals.shape != shape]:
        raise InputError(f"paired samples must all have shape {list(shape)}, got {list(strays[0])}")
    # Equal rows are summed once. So equal arms differ by exactly 0, which a matrix product alone does not promise.
    distinct: dict[bytes, int] = {}
    totals, weights = (
        np.array([[distinct.setdefault(row.tobytes(), len(distinct)) for row in table] for table in tables])
        for tables in ([sample.totals for sample in samples], [sample.weights for sample in samples])
    )
    columns = np.frombuffer(b"".join(distinct)).reshape(-1, configurations).T
    draw_seeds, draw_configurations = np.random.RandomState([seed, 0]), np.random.RandomState([seed, 1])
    block = max(1, _CELLS // max(configurations, 2 * totals.size))
    for start in range(0, draws, block):
        size = min(block, draws - start)
        drawn = draw_configurations.randint(configurations, size=(size, configurations), dtype=np.int64)
        drawn += np.arange(size)[:, None] * configurations
        sums = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float) @ columns
        figures = _ratio(sums[:, totals], sums[:, weights])
        yield np.take_along_axis(figures, draw_seeds.randint(seeds, size=(size, 1, seeds), dtype=np.int64), axis=2)


def over_seeds(figures: Float[np.ndarray, "*batch seed"]) -> Float[np.ndarray, "*batch"]:
    """The mean of the seeds that have a figure; NaN if none has."""
    return _ratio(np.nansum(figures, axis=-1), (~np.isnan(figures)).sum(-1))


def _ratio(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(totals, weights, out=np.full(np.shape(totals), np.nan), where=weights > 0))
