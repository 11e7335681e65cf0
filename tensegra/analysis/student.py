"""An interval that keeps its 95% with few seeds, where the percentile bootstrap does not."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from tensegra.analysis.bootstrap import Sample
from tensegra.analysis.contrasts import Quantity, combine, samples_of


@dataclass(frozen=True)
class Student:
    """Student's interval over seeds, widened by what the shared configurations add."""

    low: float
    high: float
    seed_share: float
    """The estimated part of the mean's variance that more configurations would not remove."""


def student(quantity: Quantity) -> Student | None:
    """None unless two seeds have a figure.

    Seeds and configurations are crossed, so the mean's variance has three parts: seeds, configurations and their
    interaction. The spread of the seeds' figures holds the first and the third. Each estimate gets the quantile of its
    own degrees of freedom. Satterthwaite's pooled degrees would be too many just when few seeds agree by chance.
    """
    figures = combine(quantity, Sample.by_seed)
    known = ~np.isnan(figures)
    if (seeds := int(known.sum())) < 2:
        return None
    influence = combine(quantity, _influence)[known]
    configurations = influence.shape[1]
    shared = influence.mean(0)
    pairs = configurations * max(1, configurations - 1)
    of_interaction = float(np.square(influence - shared).sum()) / (seeds * (seeds - 1) * pairs)
    of_configurations = max(0.0, float(np.square(shared).sum()) / pairs - of_interaction)
    of_seeds = float(figures[known].var(ddof=1)) / seeds

    applying = min(int(sample.weights.any(0).sum()) for sample in samples_of(quantity))
    half = math.sqrt(
        stdtrit(seeds - 1, 0.975) ** 2 * of_seeds + stdtrit(max(1, applying - 1), 0.975) ** 2 * of_configurations
    )
    mean, variance = float(figures[known].mean()), of_seeds + of_configurations
    return Student(mean - half, mean + half, max(0.0, of_seeds - of_interaction) / variance if variance else 0.0)


def _influence(sample: Sample) -> Float[np.ndarray, "seed configuration"]:
    """How far each configuration moves its seed's figure, to first order. For a plain mean, its deviation."""
    typical = sample.weights.mean(1, keepdims=True)
    deviation = sample.totals - sample.by_seed()[:, None] * sample.weights
    return np.asarray(deviation / np.where(typical > 0, typical, 1.0))
