"""A sweep's jobs in groups that differ only in their seed. A group has figures only once all its jobs have."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensegra.analysis.contrasts import Estimate
from tensegra.analysis.intervals import PROPORTIONS, interval
from tensegra.analysis.reports.sections import setting
from tensegra.analysis.reports.stored import interval_of
from tensegra.runs.differences import differences
from tensegra.runs.sweeps import JobStatus, State

_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Group:
    label: str
    settings: dict[str, Any]
    """Those in which groups differ."""
    jobs: dict[int, JobStatus]
    """By seed."""
    finite: bool = False
    """Its seeds play the examples of one finite set, so that another seed adds no example."""

    @property
    def whole(self) -> bool:
        return all(job.state is State.FINISHED for job in self.jobs.values())

    def means(self, metric: str) -> dict[int, float]:
        """By seed. Empty unless every job has the figure."""
        found = {seed: job.metrics.get(metric, {}).get("mean") for seed, job in self.jobs.items()}
        return {seed: mean for seed, mean in found.items() if mean is not None} if None not in found.values() else {}

    def estimate(self, metric: str, seeds: Sequence[int]) -> Estimate | None:
        """Student's interval over the seeds, and no narrower than their episodes alone would make it."""
        if not (means := self.means(metric)):
            return None
        across, (below, above, n) = interval(list(means.values())), self._over_episodes(metric)
        join = (
            math.hypot if self.finite else max
        )  # The seeds' spread holds none of the luck of examples that they share.
        half = across.high - across.mean
        low, high = across.mean - join(half, below), across.mean + join(half, above)
        if PROPORTIONS & set(metric.split("/")):
            low, high = max(low, 0.0), min(high, 1.0)
        return Estimate(across.mean, low, high, n, _by_seed(means, seeds))

    def gain(self, other: "Group", metric: str, seeds: Sequence[int]) -> Estimate | None:
        """This group less the other, paired by seed. None unless they have the same seeds, and at least two."""
        ours, theirs = self.means(metric), other.means(metric)
        if len(ours) < 2 or ours.keys() != theirs.keys():
            return None
        gains = {seed: mean - theirs[seed] for seed, mean in ours.items()}
        found = interval(list(gains.values()))
        (*our_reach, our_n), (*their_reach, their_n) = self._over_episodes(metric), other._over_episodes(metric)
        half = found.high - found.mean
        if self.finite or other.finite or math.isclose(min(gains.values()), max(gains.values()), abs_tol=1e-12):
            # The seeds do not show the episodes' luck, and summaries cannot pair that, so both groups' counts in full.
            half = math.hypot(half, max(our_reach), max(their_reach))
        return Estimate(found.mean, found.mean - half, found.mean + half, min(our_n, their_n), _by_seed(gains, seeds))

    def _over_episodes(self, metric: str) -> tuple[float, float, int]:
        """How far below and above its mean an interval over the episodes alone reaches, and how many are distinct."""
        own = [found for job in self.jobs.values() if (found := interval_of(job.metrics[metric]))]
        shrink = len(own) ** (-1 if self.finite else -1.5)
        below, above = sum(one.mean - one.low for one in own), sum(one.high - one.mean for one in own)
        return shrink * below, shrink * above, max(one.n for one in own) if self.finite else sum(one.n for one in own)


def grouped(jobs: Sequence[JobStatus]) -> list[Group]:
    """A group goes by its settings or, if those are long or do not tell it from another, by its first folder."""
    differing, verbs = differences(jobs), {job.verb for job in jobs}
    members: dict[tuple[str, int], dict[int, JobStatus]] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for job in jobs:
        parts = [f"{key}={setting(value)}" for key, value in differing[job.folder].items() if key != "seed"]
        text, seed = " ".join([str(job.verb)] * (len(verbs) > 1) + parts), job.settings.get("seed", 0)
        # The same settings and seed again, in a copied folder say, are no further seed.
        members.setdefault((text, repeats[text, seed]), {})[seed] = job
        repeats[text, seed] += 1
    groups = []
    for (text, repeat), by_seed in members.items():
        first = next(iter(by_seed.values())).folder
        by_folder = first + (f" and {len(by_seed) - 1} more" if len(by_seed) > 1 else "")
        too_long = len(text) > _LONGEST_LABEL and by_seed[min(by_seed)].planned is None
        label = by_folder if repeat or too_long else text or "all seeds"
        settings = {key: value for key, value in differing[first].items() if key != "seed"}
        groups.append(Group(label, settings, dict(sorted(by_seed.items()))))
    return groups


def _by_seed(values: Mapping[int, float], seeds: Sequence[int]) -> tuple[float, ...]:
    return tuple(values.get(seed, math.nan) for seed in seeds)


def means_of(job: JobStatus) -> dict[str, float]:
    """By metric. A figure that had nothing to count is left out."""
    return {name: figure["mean"] for name, figure in job.metrics.items() if figure["n"]}
