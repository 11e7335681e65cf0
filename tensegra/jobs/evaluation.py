"""`tensegra eval`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from tensegra.arguments import configure
from tensegra.batches import CPU, concatenate, take
from tensegra.errors import InputError
from tensegra.governor import Governed, GovernedConfig
from tensegra.intervals import Interval, summarise
from tensegra.jobs.console import episode_progress
from tensegra.jobs.job import Job, prepare
from tensegra.metrics import kinds_of
from tensegra.procedure import Derivation, Procedure
from tensegra.rollout import Agent, Env, Episodes, Microstep, Task, evaluate
from tensegra.rollout.captions import as_text
from tensegra.rollout.narration import MoveCounter, derivation, narrator_of
from tensegra.rollout.repeats import distinct_episodes, with_repeats_blank
from tensegra.runs.folder import INTACT, RunFolder
from tensegra.runs.paths import redact, without_id
from tensegra.runs.procedure import write_procedure

_COUNTED = 256
"""The meanings of symbols come from this many of the evaluated episodes."""
_KEPT_ROWS, _KEPT_COMMITS, _KEPT_ANSWERS = 1_000, 60, 12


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
    counter = None if narrator_of(job.env) is None else MoveCounter(job.env, next(played.batches(_COUNTED)))
    with episode_progress("evaluating", len(played)) as advance:

        def watch(step: Microstep) -> None:
            advance(step)
            if counter is not None:
                counter(step)

        play = partial(evaluate, job.env, job.agent, batch_size=job.batch_size, halting=job.halting, narrow=True)
        if counter is None or job.device == CPU or len(played) <= _COUNTED:
            metrics = play(played, watch=watch, on_device=counter is None)
        else:  # The counter reads the state on the host, so only the other episodes can stay on the device.
            counted, others = (take(played, rows) for rows in torch.arange(len(played)).tensor_split([_COUNTED]))
            metrics = concatenate([play(counted, watch=watch), play(others, watch=advance, on_device=True)])
    folder.record(job.episodes, {INTACT: with_repeats_blank(metrics, played, job.episodes)})
    if counter is not None:
        derivations = _derivations(job, played, metrics["success"] == 1)
        write_procedure(folder.path, Procedure(counter.meanings().cut(_KEPT_ROWS), tuple(derivations)))
    return summarise(metrics, kinds_of(job.env))


def _derivations(job: Job, played: Episodes, right: Tensor) -> Iterator[Derivation]:
    """Of the first episode with each outcome, the commoner outcome first."""
    for outcome in sorted((right, ~right), key=lambda episodes: -int(episodes.sum())):
        if outcome.any():
            episode = take(played, outcome.nonzero()[0])
            env, agent = cast(Env, job.env), cast(Agent, job.agent)
            found = derivation(env, agent, episode, halting=job.halting, most=_KEPT_COMMITS)
            origin = as_text(without_id(redact(found.origin, job.settings)), 200)
            yield replace(found.cut(_KEPT_COMMITS, _KEPT_ANSWERS), origin=origin)
