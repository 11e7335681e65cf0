"""How often a study's 95% interval misses a known value, on each side, and how wide it is.

Usage: python benchmarks/coverage.py [--seeds 2 3 5 10] [--episodes 100] [--trials 2000]
"""

import math
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from tensegra.analysis import Sample, estimate
from tensegra.analysis.contrasts import Estimand

Shape = tuple[int, int]
Simulation = Callable[[Generator, Shape], Estimand]


def normal(generator: Generator, shape: Shape, *, seeds: float, shared: float = 0.5) -> Estimand:
    """A mean of 0. `seeds` is their share of its variance, and `shared` that of the rest which all seeds have alike."""
    of_seeds = generator.normal(size=(shape[0], 1)) * math.sqrt(seeds * shape[0])
    of_episodes = generator.normal(size=shape[1]) * math.sqrt((1 - seeds) * shared * shape[1])
    noise = generator.normal(size=shape) * math.sqrt((1 - seeds) * (1 - shared) * math.prod(shape))
    return Sample.of(of_seeds + of_episodes + noise)


def squared_error(generator: Generator, shape: Shape) -> Estimand:
    """A mean of 1, with a long tail of hard episodes."""
    return Sample.of((generator.normal(size=shape[1]) * 0.9 + generator.normal(size=shape) * math.sqrt(0.19)) ** 2)


def successes(generator: Generator, shape: Shape, *, rates: tuple[float, ...], seeds: float, shared: float) -> Estimand:
    """One arm's rate, or two arms' difference. Seeds and episodes have these shares of a latent normal's variance."""
    difficulty = generator.normal(size=shape[1]) * math.sqrt(shared)
    arms = []
    for rate in rates:
        skill = generator.normal(size=(shape[0], 1)) * math.sqrt(seeds)
        luck = generator.normal(size=shape) * math.sqrt(1 - seeds - shared)
        arms.append(Sample.of(difficulty + skill + luck < ndtri(rate)))
    return arms[0] if len(arms) == 1 else (arms[0], arms[1])


def pooled(generator: Generator, shape: Shape, *, rates: tuple[float, ...], seeds: float) -> Estimand:
    """The same for shares of up to six events an episode."""
    counts = np.broadcast_to(generator.integers(0, 7, size=shape[1]), shape)
    difficulty, arms = generator.normal(size=shape[1]) * math.sqrt(0.2), []
    for rate in rates:
        latent = ndtri(rate) + difficulty + generator.normal(size=(shape[0], 1)) * math.sqrt(seeds)
        events = generator.binomial(counts, ndtr(latent / math.sqrt(0.8 - seeds)))
        arms.append(Sample.of(events / counts.clip(min=1), counts))
    return arms[0] if len(arms) == 1 else (arms[0], arms[1])


CASES: dict[str, tuple[Simulation, float]] = {
    **{f"Normal, {s:.0%} of the variance from seeds": (partial(normal, seeds=s), 0.0) for s in (0, 0.5, 0.9, 1)},
    "Normal, separate episodes": (partial(normal, seeds=0, shared=0), 0.0),
    "Squared errors": (squared_error, 1.0),
    "Rate 0.5, seeds differ": (partial(successes, rates=(0.5,), seeds=0.1, shared=0.3), 0.5),
    "Rate 0.95, seeds differ": (partial(successes, rates=(0.95,), seeds=0.1, shared=0.3), 0.95),
    "Rate 0.95, seeds alike": (partial(successes, rates=(0.95,), seeds=0, shared=1), 0.95),
    "Rate 0.99, separate episodes": (partial(successes, rates=(0.99,), seeds=0, shared=0), 0.99),
    "Rates 0.6 less 0.6, separate episodes": (partial(successes, rates=(0.6, 0.6), seeds=0, shared=0), 0.0),
    "Rates 0.6 less 0.6, seeds differ": (partial(successes, rates=(0.6, 0.6), seeds=0.1, shared=0.3), 0.0),
    "Rates 0.99 less 0.9, seeds differ": (partial(successes, rates=(0.99, 0.9), seeds=0.1, shared=0.3), 0.09),
    "Rates 0.95 less 0.99, seeds alike": (partial(successes, rates=(0.95, 0.99), seeds=0, shared=1), -0.04),
    "Pooled share 0.03": (partial(pooled, rates=(0.03,), seeds=0.05), 0.03),
    "Pooled shares 0.7 less 0.6": (partial(pooled, rates=(0.7, 0.6), seeds=0.05), 0.1),
}
"""Each simulation, with its true value."""


def measure(case: str, shape: Shape, trials: int) -> tuple[float, float, float]:
    """The share of intervals above the truth, the share below it, and their mean width in units of 3.92 errors."""
    (simulate, truth), generator = CASES[case], np.random.default_rng(0)
    found = (estimate([simulate(generator, shape)])[0] for _ in range(trials))
    low, mean, high = np.array([(one.low, one.mean, one.high) for one in found]).T
    width = (high - low).mean() / (2 * ndtri(0.975) * mean.std())
    return float((low > truth).mean()), float((high < truth).mean()), float(width)


def main() -> None:
    parser = ArgumentParser(description="Simulate studies of a known value, and count the intervals that miss it.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 5, 10])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--trials", type=int, default=2000, help="simulated studies for each cell")
    options = parser.parse_args()
    if min(*options.seeds, options.episodes, options.trials) < 2:
        parser.error("give at least 2 seeds, 2 episodes and 2 trials")

    print("Percent of intervals above / below the truth (width, over that of one that knows the standard error)\n")
    print("| Case |", " | ".join(f"{seeds} seeds" for seeds in options.seeds), "|")
    print("|---" * (1 + len(options.seeds)) + "|")
    for case in CASES:
        cells = (measure(case, (seeds, options.episodes), options.trials) for seeds in options.seeds)
        print(
            f"| {case} |", " | ".join(f"{100 * a:.1f} / {100 * b:.1f} ({w:.1f})" for a, b, w in cells), "|", flush=True
        )
    print(f"\nA share near 2.5% has a standard error of {100 * math.sqrt(0.025 * 0.975 / options.trials):.2f}.")


if __name__ == "__main__":
    main()
