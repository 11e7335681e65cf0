"""`tensegra eval` and `tensegra audit`."""

from functools import partial
from pathlib import Path
from typing import Any, cast

from tensegra.analysis.intervals import Interval, summarise
from tensegra.cli.console import episode_progress
from tensegra.cli.jobs import Job, prepare
from tensegra.errors import InputError
from tensegra.rollout import Env, PrivilegedAgent, evaluate
from tensegra.runs import Kind, build
from tensegra.runs.audit import Audit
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


def audit_job(settings: dict[str, Any], out: Path) -> None:
    """Play the same episodes under each of an audit's conditions."""
    job = prepare(settings, loop_for="an audit")
    if isinstance(job.agent, PrivilegedAgent):
        raise InputError("this agent reads the hidden state, so no intervention on what it is shown can matter")
    audit: Audit = build(Kind.AUDIT, settings["audit"])
    env = audit.population(cast(Env, job.env))

    def work(folder: RunFolder) -> None:
        with episode_progress("auditing", len(job.episodes) * len(audit.conditions)) as watch:
            play = partial(evaluate, env, job.agent, batch_size=job.batch_size, halting=job.halting, watch=watch)
            findings = audit.run(env, play, job.episodes)
        folder.record(job.episodes, findings.records)
        job.finish(folder, findings.metrics)

    job.run("audit", out, work, audit)
