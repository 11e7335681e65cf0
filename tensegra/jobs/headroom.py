"""`tensegra headroom`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from tensegra.analysis.headroom import KINDS, baselines_for, measure_headroom
from tensegra.jobs.console import episode_progress
from tensegra.jobs.job import prepare
from tensegra.rollout import Agent, Env, PrivilegedAgent
from tensegra.runs.folder import RunFolder


def headroom_job(settings: dict[str, Any], out: Path) -> None:
    """Compare an environment's baselines, and the checkpoint or agent if there is one."""
    has_subject = settings.get("checkpoint") is not None or bool(settings.get("agent"))
    if has_subject:
        job = prepare(settings, loop_for="headroom")
    else:
        # A job always holds an agent. This one fits any environment, and is neither played nor recorded.
        job = prepare({**settings, "agent": {"name": "random"}}, loop_for="headroom")
        job = replace(job, settings={**job.settings, "agent": None})
    env = cast(Env, job.env)
    baselines = baselines_for(env, job.episodes)

    def work(folder: RunFolder) -> None:
        agent = cast(Agent | PrivilegedAgent, job.agent) if has_subject else None
        with episode_progress("measuring", len(job.episodes) * (len(baselines.players()) + has_subject)) as watch:
            found = measure_headroom(
                env, job.episodes, agent, halting=job.halting, batch_size=job.batch_size, watch=watch
            )
        folder.record(job.episodes, found.records)
        folder.finish(
            found.metrics,
            verdict=found.verdict,
            best_simple=found.best_simple,
            policies=found.policies,
            simple=list(baselines.simple),
            success_reward=baselines.success_reward,
            **job.about(found.metrics) | {"directions": found.directions(), "kinds": asdict(KINDS)},
            **({"reference": found.reference, "contract": asdict(job.contract)} if has_subject else {}),
        )

    job.run("headroom", out, work)
