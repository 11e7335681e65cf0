"""`tensegra train`."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from tqdm import tqdm

from tensegra.arguments import config_of, configure
from tensegra.errors import InputError
from tensegra.jobs.conformance import check_offers
from tensegra.jobs.console import progress
from tensegra.jobs.evaluation import evaluate_into
from tensegra.jobs.job import Job, learns, named_checkpoint, prepare
from tensegra.registry import Kind, build, named
from tensegra.rollout import PrivilegedAgent, Split
from tensegra.rollout.data import check_held_out, note_seen, seen_by
from tensegra.runs.checkpoint import Restorable, save_checkpoint
from tensegra.runs.folder import CHECKPOINT, STATE, RunFolder
from tensegra.runs.paths import shareable
from tensegra.runs.seal import seal
from tensegra.training import Algorithm, SaveEvery, Setup, TrainerConfig, Update, train
from tensegra.training.progress import NO_BATCHES, describe_weights
from tensegra.workspace.parts import PROTOCOLS


def train_job(settings: dict[str, Any], out: Path) -> None:
    """Build a training job from its settings, and run it."""
    run_training(prepare(settings, untrained=True), out)


def run_training(job: Job, out: Path) -> None:
    """Train from random weights or from `init_from`, keep the selected checkpoint, and evaluate it.

    An agent with nothing to learn gets a checkpoint too, so that one sweep can hold every kind of agent.
    """
    settings = job.settings
    if settings.get("init_from") is not None:
        job = _from_bootstrap(job)
    bootstrapped = "init_from" in job.inputs
    agent, options = job.agent, algorithm_settings(settings)
    if isinstance(agent, PrivilegedAgent):
        raise InputError(f"agent {settings['agent']['name']} is a ceiling, with nothing to train; use `tensegra eval`")
    config = configure(TrainerConfig, settings.get("trainer", {}), "trainer")
    save_every = configure(SaveEvery, settings.get("save_every", {}), "save_every")
    algorithm: Algorithm = build(Kind.ALGORITHM, options, trusted=True)
    check_offers(f"algorithm {named(options)}", algorithm, Algorithm)
    if learns(agent) and config.steps:
        Setup(job.env, agent, algorithm, from_scratch=not bootstrapped, resumed=(out / STATE).exists()).check()
        supervision = (*job.contract.supervision, *algorithm.supervision(job.env))
        job = replace(job, contract=replace(job.contract, supervision=tuple(dict.fromkeys(supervision))))

    def work(folder: RunFolder) -> None:
        step, training = 0, dict[str, Any]()
        pairing: dict[str, Any] = {**describe_weights(agent), "batches": NO_BATCHES}
        if learns(agent):
            with progress("training", config.steps) as advance:
                watch = partial(_watch, folder, pairing, advance, config.steps)
                step = train(
                    job.env,
                    agent,
                    algorithm,
                    config,
                    seed=job.episodes.seed,
                    halting=job.halting,
                    watch=watch,
                    bootstrapped=bootstrapped,
                    state_file=folder.path / STATE,
                    save_every=save_every,
                )
            training = {
                "seed": job.episodes.seed,
                "selected_step": step,
                "trainer": asdict(config),
                "algorithm": options,
                **({"init_from": job.inputs["init_from"]} if bootstrapped else {}),
            }
        else:
            print(f"agent {settings['agent']['name']} has nothing to train here", file=sys.stderr)
        if files := {name: digest for name, digest in job.inputs.items() if name.startswith("env.")}:
            training["inputs"] = files
        parts = {part: job.settings[part] for part in ("agent", "env", "halting")} | {"training": training}
        save = partial(save_checkpoint, folder.path / CHECKPOINT, agent, env=job.env, settings=parts)
        save(contract=job.contract)  # At once, so that an evaluation that cannot finish does not cost the weights.
        metrics = evaluate_into(folder, job)
        if job.episodes.split is Split.HELD_OUT:
            save(contract=job.contract, results=metrics)
        job.finish(folder, metrics, selected_step=step, pairing=pairing, checkpoint=seal(folder.path))

    job.run("train", out, work, algorithm)


def algorithm_settings(settings: Mapping[str, Any]) -> Any:
    """The algorithm's name with the section of that name, as `build` takes them. It refuses what is no section."""
    if isinstance(name := settings.get("algorithm"), dict):  # It has a `_target_`, beside its options.
        return name
    section = settings.get(str(name), {})
    return {"name": name, **section} if isinstance(section, dict) else section


def _from_bootstrap(job: Job) -> Job:
    """The job with the checkpoint's weights in its agent, and the checkpoint's supervision in its contract."""
    checkpoint = named_checkpoint(job.settings, "init_from")
    trained = checkpoint.agent(job.env)
    own = (
        job.agent.stored_settings(job.settings["agent"]) if isinstance(job.agent, Restorable) else job.settings["agent"]
    )
    stock = {role: None for role, recipe in own.items() if role in PROTOCOLS and isinstance(recipe, dict)}
    # An option that is newer than the checkpoint is not among its settings, so the agents are asked too.
    own = own | _plain_options(job.agent)
    for option, value in (stock | checkpoint.settings.agent | _plain_options(trained)).items():
        if shareable(own.get(option)) != shareable(value):
            setting = "agent" if option == "name" else f"agent.{option}"
            raise InputError(f"{checkpoint.source} was trained with {setting}={json.dumps(value)}; give the same here")
    if isinstance(job.agent, nn.Module) and isinstance(trained, nn.Module):
        job.agent.load_state_dict(trained.state_dict())
    note_seen(job.agent, seen_by(trained))
    check_held_out(job.env, job.agent, job.episodes.split)
    contract = replace(job.contract, supervision=checkpoint.settings.contract.supervision)
    return replace(job, contract=contract, inputs={**job.inputs, "init_from": checkpoint.digest})


def _plain_options(agent: object) -> dict[str, Any]:
    """The numbers, names and switches of the agent's `config`, as it was built."""
    options = vars(config) if is_dataclass(config := config_of(agent)) else {}
    return {name: value for name, value in options.items() if isinstance(value, int | float | str)}


def _watch(
    folder: RunFolder, pairing: dict[str, Any], advance: Callable[..., None], steps: int, update: Update
) -> None:
    pairing["batches"] = update.batches
    folder.log(update.step, update.figures)
    advance(advance=min(update.step, 1))
    if update.restored:
        return
    shown = [(name, update.figures.get(f"selection/{name}")) for name in ("success", "utility")]
    if note := ", ".join(f"{name} {figure:.3f}" for name, figure in shown if figure is not None):
        # Unlike `print`, this keeps clear of a notebook's bar.
        tqdm.write(f"update {update.step} of {steps}, on the selection split: {note}", file=sys.stderr, nolock=True)
