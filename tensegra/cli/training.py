"""`tensegra train`."""

import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

from tensegra.cli.console import progress
from tensegra.cli.evaluation import finish_with_evaluation
from tensegra.cli.jobs import prepare
from tensegra.errors import InputError
from tensegra.rollout import Agent
from tensegra.runs import Kind, build, save_checkpoint
from tensegra.runs.folder import RunFolder
from tensegra.runs.registry import configure
from tensegra.training import Algorithm, TrainerConfig, Update, train


def train_job(settings: dict[str, Any], out: Path) -> None:
    """Train from random weights, keep the selected checkpoint, and evaluate it."""
    job = prepare(settings, untrained=True)
    agent, name = job.agent, settings.get("algorithm")
    if not (isinstance(agent, nn.Module) and isinstance(agent, Agent) and list(agent.parameters())):
        raise InputError(f"agent {settings['agent']['name']} has nothing to train here; use `tensegra eval`")
    config = configure(TrainerConfig, settings.get("trainer", {}), "trainer")
    section = settings.get(str(name), {})
    options = {"name": name, **section} if isinstance(section, dict) else section
    algorithm: Algorithm = build(Kind.ALGORITHM, options)
    supervision = algorithm.supervision(job.env)
    job = replace(job, contract=replace(job.contract, supervision=supervision if config.steps else ()))

    def work(folder: RunFolder) -> None:
        with progress("training", config.steps) as advance:

            def watch(update: Update) -> None:
                folder.log(update.step, update.figures)
                advance(advance=1)
                shown = [(n, update.figures.get(f"selection/{n}")) for n in ("success", "utility")]
                if note := ", ".join(f"{n} {figure:.3f}" for n, figure in shown if figure is not None):
                    print(f"update {update.step} of {config.steps}, on the selection split: {note}", file=sys.stderr)

            step = train(job.env, agent, algorithm, config, seed=job.episodes.seed, halting=job.halting, watch=watch)
        training = {
            "seed": job.episodes.seed,
            "selected_step": step,
            "trainer": asdict(config),
            "algorithm": options,
        }
        parts = {part: job.settings[part] for part in ("agent", "env", "halting")} | {"training": training}
        save_checkpoint(folder.path / "checkpoint", agent, env=job.env, settings=parts, contract=job.contract)
        finish_with_evaluation(job, folder, selected_step=step)

    job.run("train", out, work)
