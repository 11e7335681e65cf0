"""`tensegra eval`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from tensegra.arguments import configure
from tensegra.cli.console import episode_progress
from tensegra.cli.jobs import Job, prepare
from tensegra.errors import InputError
from tensegra.governor import Governed, GovernedConfig
from tensegra.intervals import Interval, summarise
from tensegra.metrics import kinds_of
from tensegra.rollout import Agent, Task, evaluate
from tensegra.rollout.repeats import distinct_episodes, with_repeats_blank
from tensegra.runs.folder import RunFolder


def eval_job(settings: dict[str, Any], out: Path) -> None:
    """Play free-running episodes."""
    job = prepare(settings)
    if settings.get("governor") is not None:
        job = _governed(job, configure(GovernedConfig, settings["governor"], "governor"))
    job.run("eval", out, lambda folder: job.finish(folder, evaluate_into(folder, job)))


def _governed(job: Job, config: GovernedConfig) -> Job:
    if isinstance(job.env, Task):
        raise InputError(f"{job.settings['env']['name']} is a supervised task, and has no actions to govern")
    agent = Governed(cast(Agent, job.agent), job.env.spec, config)
    return replace(job, agent=agent, contract=replace(job.contract, priors=(*job.contract.priors, *agent.priors)))


def evaluate_into(folder: RunFolder, job: Job) -> dict[str, Interval]:
    """Evaluate the job's agent once on each example, keep the records, and give the figures for the summary."""
    played = distinct_episodes(job.env, job.episodes, job.agent, halting=job.halting)
    with episode_progress("evaluating", len(played)) as watch:
        metrics = evaluate(
            job.env, job.agent, played, batch_size=job.batch_size, halting=job.halting, watch=watch, narrow=True
        )
    folder.record(job.episodes, {"intact": with_repeats_blank(metrics, played, job.episodes)})
    return summarise(metrics, kinds_of(job.env))
