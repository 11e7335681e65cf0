"""What the records prove that arms share: training batches, initial weights, and the episodes of each split.

The digest of the batches covers each update's seed, split and episode numbers. It does not cover the `env` settings,
the states that each agent's own actions reach, or noise from torch's generator.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tensegra.errors import InputError

from .protocol import Protocol

JobRecord = Mapping[str, Any]


@dataclass(frozen=True)
class Pairing:
    """A study's finished jobs, arranged to compare arms."""

    protocol: Protocol
    trained: dict[tuple[str, int], JobRecord]
    """By arm and seed. An arm that takes another's weights has that arm's job."""
    evaluated: dict[tuple[str, str], list[JobRecord]]
    """By split and arm."""

    @classmethod
    def of(cls, protocol: Protocol, jobs: Iterable[JobRecord]) -> "Pairing":
        """Raises if an evaluation played other episodes than its split declares."""
        own, evaluated = {}, dict[tuple[str, str], list[JobRecord]]()
        for job in (job for job in jobs if job["finished"]):
            if job["verb"] == "train":
                own[job["arm"], job["seed"]] = job
                continue
            split = protocol.splits[job["split"]]
            declared = {"seed": protocol.seed_of(job["split"]), "split": split.split, "count": split.episodes}
            if job["episodes"] not in (declared, None):
                raise InputError(f"{job['folder']} played the episodes {job['episodes']}, not the declared {declared}")
            evaluated.setdefault((job["split"], job["arm"]), []).append(job)
        sources = {
            (name, seed): (arm.weights or name, seed) for name, arm in protocol.arms.items() for seed in protocol.seeds
        }
        return cls(protocol, {cell: own[source] for cell, source in sources.items() if source in own}, evaluated)

    def by_seed(self) -> list[dict[str, Any]]:
        """For each seed, the groups of trained arms with the same batches, and those with the same initial weights.

        Any two arms of a weights group have parameters in common, by name and shape, and all of those are equal.
        """
        found = []
        for seed in self.protocol.seeds:
            jobs = {job["arm"]: job for (_, of), job in self.trained.items() if of == seed}
            batches: dict[str, dict[str, Any]] = {}
            weights: list[list[str]] = []
            for arm, job in jobs.items():
                if not job["pairing"]["initial_weights"]:
                    continue
                trainer = job["config"]["trainer"]
                group = {"updates": trainer["steps"], "episodes": trainer["episodes"], "arms": []}
                batches.setdefault(job["pairing"]["batches"], group)["arms"].append(arm)
                home = next((arms for arms in weights if all(_alike(job, jobs[other]) for other in arms)), None)
                if home is None:
                    weights.append(home := [])
                home.append(arm)
            found.append({"seed": seed, "batches": list(batches.values()), "initial_weights": weights})
        return found

    def between(self, arm: str, baseline: str, split: str) -> dict[str, Any]:
        """What holds in every seed for the two arms of a contrast."""
        pairs = [(self.trained.get((arm, seed)), self.trained.get((baseline, seed))) for seed in self.protocol.seeds]
        both = [(one, other) for one, other in pairs if one and other]
        counts = [_common(*pair) for pair in both] if len(both) == len(pairs) else [(0, 0)]
        learn = len(both) == len(pairs) and all(job["pairing"]["initial_weights"] for pair in both for job in pair)
        return {
            "same_checkpoint": len(both) == len(pairs) and all(one is other for one, other in both),
            "same_batches": learn
            and all(one["pairing"]["batches"] == other["pairing"]["batches"] for one, other in both),
            "common_parameters": max(common for common, _ in counts),
            "equal_parameters": min(equal for _, equal in counts),
            "env_differs_in": _differing(
                [*self.evaluated.get((split, arm), ()), *self.evaluated.get((split, baseline), ())]
            ),
        }

    def by_split(self) -> dict[str, dict[str, list[str]]]:
        """The environment's options that differ within each split. With none, its episodes are the same for all."""
        found = {}
        for split in self.protocol.splits:
            arms = [jobs for (of, _), jobs in self.evaluated.items() if of == split]
            seeds = sorted({option for jobs in arms for option in _differing(jobs)})
            found[split] = {"between_seeds": seeds, "between_arms": _differing([jobs[0] for jobs in arms])}
        return found


def _common(one: JobRecord, other: JobRecord) -> tuple[int, int]:
    """How many parameters have the same name and shape in both, and how many of those started equal."""
    first, second = one["pairing"], other["pairing"]
    common = [name for name, shape in first["shapes"].items() if second["shapes"].get(name) == shape]
    return len(common), sum(first["initial_weights"][name] == second["initial_weights"][name] for name in common)


def _alike(one: JobRecord, other: JobRecord) -> bool:
    common, equal = _common(one, other)
    return 0 < common == equal


def _differing(jobs: list[JobRecord]) -> list[str]:
    """An input file counts by its content."""
    envs = [
        job["config"]["env"] | {name[4:]: value for name, value in job["inputs"].items() if name.startswith("env.")}
        for job in jobs
    ]
    return sorted({name for env in envs[1:] for name in env | envs[0] if env.get(name) != envs[0].get(name)})
