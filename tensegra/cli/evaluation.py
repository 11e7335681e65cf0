"""`tensegra eval`."""

from pathlib import Path
from typing import Any

from tensegra.analysis.intervals import Interval, summarise
from tensegra.cli.console import episode_progress
from tensegra.cli.jobs import Job, prepare
from tensegra.rollout import evaluate
from tensegra.runs.folder import RunFolder


def eval_job(settings: dict[str, Any], out: Path) -> None:
    """Play free-running episodes."""
    job = prepare(settings)
    job.run("eval", out, lambda folder: job.finish(folder, evaluate_into(folder, job)))


def evaluate_into(folder: RunFolder, job: Job) -> dict[str, Interval]:
    """Evaluate the job's agent, keep the records, and give the figures for the summary."""
    with episode_progress("evaluating", len(job.episodes)) as watch:
        metrics = evaluate(
            job.env, job.agent, job.episodes, batch_size=job.batch_size, halting=job.halting, watch=watch
        )
    folder.record(job.episodes, {"intact": metrics})
    return summarise(metrics)
