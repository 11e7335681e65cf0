"""A study's jobs against its protocol and its rows: the right jobs, run as declared, with the means that they gave."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .files import Vector
from .intervals import declared, evaluated, magnitude
from .records import JOBS, Records, Rows
from .runs import settings_of
from .schemas import Job, Protocol
from .tally import Near, Tally

SIX_DIGITS = 1.1e-5
"""The most by which two roundings to six digits set a number apart from itself, as a share of its size."""


def check_jobs(records: Records, tally: Tally) -> None:
    protocol = records.protocol
    given = Counter((job.split, job.arm, job.seed) for job in records.jobs)
    ceilings = {job.arm for job in records.jobs if job.seed is None}
    trained = [(None, name) for name, arm in protocol.arms.items() if arm.weights is None and name not in ceilings]
    wanted: Counter[tuple[str | None, str, int | None]] = Counter(
        (split, arm, seed)
        for split, arm in (*trained, *records.evaluations)
        for seed in ([None] if arm in ceilings else protocol.seeds)
    )
    for strays, message in ((wanted - given, "is declared, but not recorded"), (given - wanted, "is not declared")):
        for split, arm, seed in strays:
            tally.fail(f"the job of {arm} on {split or 'training'} in seed {seed}", JOBS, message)
    for job in (job for job in records.jobs if job.finished and (job.split, job.arm, job.seed) in wanted):
        tally.check_hash(f"the config of {job.folder}", JOBS, job.config_hash, job.config)
        config = dict(settings_of(job.config))
        settings = {name: value for name, value in _declared(protocol, job, config).items() if name in config}
        tally.compare(f"the config of {job.folder}", JOBS, config, settings, "the protocol's settings")
        for rows in job_rows(records, job):
            for metric, mean in _means(job, rows):
                subject = f"the mean {metric} of {job.folder}"
                tally.compare(subject, JOBS, {"it": job.means[metric]}, {"it": mean}, "its rows")


def job_rows(records: Records, job: Job) -> list[Rows]:
    """Its rows in each seed that it stands for."""
    seeds = records.protocol.seeds if job.seed is None else [job.seed]
    return [records.rows.get((job.split, job.arm, seed), {}) for seed in seeds] if job.split else []


def _means(job: Job, rows: Rows) -> Iterator[tuple[str, Near | None]]:
    """The job's own summary is a second witness, which analysing changed rows afresh does not alter."""

    def read(condition: str, name: str) -> Vector:
        return rows.get(f"{name}/{condition}", np.full(max(map(len, rows.values()), default=0), np.nan))

    found = {name: declared(figure, read) for name, figure in job.figures.items()} if job.figures else evaluated(rows)
    for metric in (metric for metric in found if metric in job.means):
        if (figure := found[metric]) is None:
            yield metric, None
        else:
            scale = magnitude(*rows.values()) if job.figures else magnitude(rows[metric])
            yield metric, Near(figure["mean"].value, SIX_DIGITS * max(scale, abs(figure["mean"].value)))


def _declared(protocol: Protocol, job: Job, config: dict[str, Any]) -> dict[str, Any]:
    """The settings that the protocol fixes for a job, where their values can be read without Hydra's grammar."""
    arm = protocol.arms[job.arm]
    fixed: dict[str, Any]
    if job.split is None:
        overrides, fixed = [*protocol.settings, *arm.settings, *protocol.overrides], {"seed": job.seed}
    else:
        split = protocol.splits[job.split]
        overrides = [*(arm.settings if arm.weights else ()), *split.settings]
        seed = protocol.evaluation_seed if split.evaluation_seed is None else split.evaluation_seed
        fixed = {"seed": seed, "split": split.split, "episodes": split.episodes}
    texts = {name.lstrip("+"): text for name, _, text in (override.partition("=") for override in overrides)}
    found = {}
    for name, text in texts.items():
        try:
            found[name] = json.loads(text)
        except (ValueError, RecursionError):
            if text.isidentifier() and isinstance(config.get(name), str):
                found[name] = text
    return found | fixed
