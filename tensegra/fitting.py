"""`tensegra.fit`: the job of `tensegra train`, from Python. It shares the command's configs, and so its result."""

import inspect
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import pandas as pd
import torch
from matplotlib.figure import Figure

from tensegra.analysis import Interval
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.runs import curves_section
from tensegra.arguments import TARGET, options_in, parameters
from tensegra.errors import InputError
from tensegra.halting import from_config
from tensegra.intervals import summarise
from tensegra.jobs.composition import compose, quoted
from tensegra.jobs.job import prepare
from tensegra.jobs.training import run_training
from tensegra.metrics import kinds_of
from tensegra.options import describe
from tensegra.problems import DerivationEnv, Problem, ProblemEnv
from tensegra.problems.config import Configured, ConfiguredProblem
from tensegra.procedure import Derivation, Meanings
from tensegra.registry import Kind, is_registered, named, settings_of, target_of
from tensegra.rollout import Contract, Env, Episodes, Split, Task, evaluate
from tensegra.rollout.acceleration import accelerate
from tensegra.rollout.narration import derivation
from tensegra.runs import load_checkpoint
from tensegra.runs.checkpoint import Restorable
from tensegra.runs.fingerprint import fingerprint
from tensegra.runs.procedure import read_procedure
from tensegra.runs.stored import StoredRun
from tensegra.user_code import is_users
from tensegra.workspace.parts import PROTOCOLS

_GROUPS = {"env": Kind.ENVIRONMENT, "agent": Kind.AGENT, "algorithm": Kind.ALGORITHM}


class FitResult:
    """A finished training run. A notebook shows it as a table of its metrics.

    Attributes:
        agent: The agent at the selected checkpoint, in evaluation mode.
        env: The environment or the task that it was trained in.
        folder: The run folder. Unless `fit` was given `out`, it is removed with this object: `save` keeps it.
    """

    def __init__(self, agent: Any, env: Env | Task, folder: Path, temporary: TemporaryDirectory[str] | None) -> None:
        self.agent, self.env, self.folder = agent, env, folder
        self._run, self._temporary = StoredRun(folder), temporary

    @property
    def metrics(self) -> dict[str, Interval | None]:
        """Each metric's mean, 95% interval and n, from greedy play on the evaluated split. None if it never applied."""
        return self._run.metrics

    @property
    def curve(self) -> pd.DataFrame:
        """A row an update: the losses, and at some updates the figures on the selection split."""
        return self._run.curve

    @property
    def episodes(self) -> pd.DataFrame:
        """A row for each evaluated episode, and a column a metric."""
        return next(iter(self._run.conditions.values()))

    @property
    def contract(self) -> Contract:
        """The agent's inputs, supervision and priors."""
        return Contract(**{name: tuple(lines) for name, lines in self._run.summary["contract"].items()})

    @property
    def settings(self) -> dict[str, Any]:
        """All that the run was configured with, the recipe and the tuning included."""
        return self._run.config

    @property
    def meanings(self) -> Meanings:
        """On a `Problem`, what each symbol came to mean. It prints as a table, and `meanings["@"]` lists its moves."""
        if (procedure := read_procedure(self.folder)) is None:
            raise InputError("only a problem that is played with its executor has meanings")
        return procedure.meanings

    def derivation(self, episode: int = 0, *, most: int = 10_000) -> Derivation:
        """On a `Problem`, play one of the evaluated episodes again, and list its first `most` commits and its answers.

        By default, episode `i` is test example `i`.
        """
        settings = self.settings
        if not isinstance(episode, Integral) or not 0 <= episode < settings["episodes"]:
            raise InputError(f"episode must be 0 to {settings['episodes'] - 1}, got {describe(episode)}")
        episodes = Episodes.range(1, seed=settings["seed"], split=Split(settings["split"]), start=int(episode))
        return derivation(
            cast(Env, self.env), self.agent, episodes, halting=from_config(settings["halting"]), most=most
        )

    def table(self) -> pd.DataFrame:
        """The metrics, a row each."""
        figures = {name: vars(figure) for name, figure in self.metrics.items() if figure is not None}
        return pd.DataFrame.from_dict(figures, orient="index")[["mean", "low", "high", "n"]]

    def plot(self, name: str = "selection") -> Figure:
        """The learning curves on the `selection` split, or those of the `loss`."""
        plots = {block.name: block for block in curves_section(self._run).blocks if isinstance(block, Plot)}
        if name not in plots:
            raise InputError(f"this run has no plot {name!r}; it has {', '.join(plots) or 'none'}")
        return plots[name].figure()

    def evaluate(self, test: Any, episodes: int = 1_000) -> dict[str, Interval]:
        """The agent's metrics on other examples of its `Problem`: each one once, or so many `episodes` if generated."""
        if not isinstance(self.env, ProblemEnv | DerivationEnv):
            raise InputError("only a problem takes other examples; give an environment to tensegra.rollout.evaluate")
        known = self.env.problem
        problem = Problem(known.functions, test=test, vocabulary=known.vocabulary, pointers=known.pointers)
        env = (DerivationEnv if problem.derived else ProblemEnv)(problem, **self.env.options)
        played = Episodes.range(env.split_size(Split.HELD_OUT) or min(episodes, len(problem.examples(Split.HELD_OUT))))
        return summarise(
            evaluate(env, self.agent, played, halting=from_config(self.settings["halting"])), kinds_of(env)
        )

    def save(self, folder: str | Path) -> Path:
        """Copy the run to a new or empty folder, which `checkpoint=`, `report` and `verify` then take."""
        folder = Path(folder).expanduser()
        if folder.resolve().is_relative_to(self.folder.resolve()):
            raise InputError(f"{folder} is within the run's own folder; save it elsewhere")
        if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
            raise InputError(f"{folder} is not empty; save the run to a new folder")
        return Path(shutil.copytree(self.folder, folder, dirs_exist_ok=True))

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.table().to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        return self.table().rename_axis(columns=self._title()).to_html(float_format="{:.4g}".format)

    def _title(self) -> str:
        agent, env, seed, split = (self.settings[name] for name in ("agent", "env", "seed", "split"))
        return f"{named(agent)} in {named(env)}, seed {seed}, {split.replace('_', '-')} split"


def fit(
    env: object = None,
    agent: object = "workspace",
    *,
    algorithm: object = None,
    out: str | Path | None = None,
    **settings: Any,
) -> FitResult:
    """Train an agent, and evaluate it on held-out episodes, as `tensegra train` does with the same settings.

    An environment or an algorithm that is already built keeps its own options, whatever the tuning says. Torch's seed
    and threads are left as they were. A run in `out` knows your code as it is in memory, so it is refused once you have
    changed a notebook's class or reloaded an edited module. If that code cannot be pickled, it is never resumed.

    Args:
        env: A `Problem`. Or a name such as `"probe"`, a class, an environment that is already built, or a dict of
            options with a `name`. By default, that of the command.
        agent: The same, but not one that is already built: its initial weights come from the seed.
        algorithm: The same. By default, that of the environment's recipe, or the one that suits the problem.
        out: A run folder, in which an interrupted call resumes. By default, a temporary one.
        **settings: Any other setting of the command, with a dict for a group: `seed=1, trainer={"steps": 50}`. Or a
            part of the workspace agent, as a class, a `functools.partial` or a module: `cell=MyCell`. A module is
            copied, and so left untrained.
    """
    if isinstance(agent, torch.nn.Module):
        raise InputError(f"give fit the agent's class or name; to train this {type(agent).__name__}, use `train`")
    parts = {role: part for role in PROTOCOLS if (part := settings.pop(role, None)) is not None}
    parts = {role: {TARGET: part} if isinstance(part, str) else part for role, part in parts.items()}
    parts |= {role: deepcopy(part) for role, part in parts.items() if isinstance(part, torch.nn.Module)}
    if isinstance(env, Problem):
        env = ConfiguredProblem.of(env)
    elif type(env) is ProblemEnv or type(env) is DerivationEnv:
        env = ConfiguredProblem.of(env.problem, **env.options)
    built = env if isinstance(env, Env | Task) and not isinstance(env, type) else None
    groups = {"env": env if built is None else type(built), "agent": agent, "algorithm": algorithm}
    overrides = [line for group, given in groups.items() if given is not None for line in _chosen(group, given)]
    overrides += [line for name, value in settings.items() for line in _assigned(name, value)]
    composed = compose("train", overrides)
    if built is not None:
        composed["env"] = settings_of(Kind.ENVIRONMENT, built) or {"name": type(built).__name__}

    temporary = TemporaryDirectory(prefix="tensegra-") if out is None else None
    folder = Path(temporary.name, "run") if temporary else Path(str(out)).expanduser()
    with _process_state_kept():
        inputs = {} if built is None else {"env": fingerprint(_content(built))}
        job = prepare(composed, untrained=True, env=built, **parts)
        if ignored := parts.keys() - parameters(type(job.agent)).keys():
            raise InputError(f"agent {named(composed['agent'])} has no part {min(ignored)!r} to replace")
        if parts and isinstance(job.agent, Restorable):
            job.settings["agent"] = job.agent.stored_settings(job.settings["agent"])
        # Settings and files cannot tell objects apart, nor code that has been defined again in this process.
        layers = job.agent.modules() if isinstance(job.agent, torch.nn.Module) else [job.agent]
        used = (groups["env"], agent, algorithm, job.env, *layers)
        code = [one if inspect.isclass(one) or inspect.isfunction(one) else type(one) for one in used]
        if (own := [one for one in code if is_users(one.__module__)]) or parts:
            inputs["code"] = fingerprint(own, parts)
        run_training(replace(job, inputs=job.inputs | inputs, overrides=overrides), folder)
        # From the checkpoint, so that it is the same if the run had already finished. Its code is the caller's own.
        trained = load_checkpoint(folder, trust_code=True).agent(job.env, job.device)
        accelerate(trained, resting=job.settings["resting"])
    return FitResult(trained, job.env, folder, temporary)


def _content(env: object) -> object:
    """What tells it from another. A problem also holds what it has cached, and its files are known by their hashes."""
    if not isinstance(env, Configured):
        return env
    problem = env.problem
    examples = [problem.examples(split) for split in Split if not problem.files.keys() >= {"train", "test"}]
    return [function.source for function in problem.functions], problem.teacher, examples


def _chosen(group: str, given: object) -> Iterator[str]:
    """The overrides that choose an environment, an agent or an algorithm, and set its options."""
    kind = _GROUPS[group]
    if isinstance(given, str) or inspect.isclass(given) or inspect.isfunction(given):
        given = {"name": given}
    elif isinstance(given, partial) and not given.args:
        given = {"name": given.func, **given.keywords}
    if not isinstance(given, Mapping) and not (given := settings_of(kind, original := given)):
        raise InputError(f"{group} must be a name, a class or a dict of options, got {describe(original)}")
    name = named(given)
    name = target_of(kind, name) if callable(name) else name
    by_path = isinstance(name, str) and "." in name and not is_registered(kind, name)
    if name is not None:
        yield f"{group}.{TARGET}={quoted(name)}" if by_path else f"{group}={name}"
    section = name if group == "algorithm" and not by_path else group
    if section is None:
        raise InputError("algorithm needs a `name` beside its options")
    # The registry refuses an option that does not exist, so Hydra need not know it.
    yield from (f"++{line}" for line in _assigned(section, options_in(given)))


def _assigned(key: str, value: object) -> Iterator[str]:
    if (inspect.isclass(value) or inspect.isfunction(value)) and not key.endswith(TARGET):
        value = {TARGET: value}
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _assigned(f"{key}.{name}", item)
    else:
        yield f"{key}={_literal(key, value)}"


def _literal(key: str, value: object) -> str:
    """A value in the grammar of Hydra's overrides. Text stays text."""
    if (inspect.isclass(value) or inspect.isfunction(value)) and key.endswith(TARGET):
        value = target_of(Kind.PART, value)
    if isinstance(value, str | Path):
        return str(value) if str(value).isidentifier() and key in ("halting", "logger") else _text(str(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(_literal(key, item) for item in value)}]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, Real):
        return str(value)
    raise InputError(f"{key} must be text, a number, a list or a dict of those, got {describe(value)}")


def _text(text: str) -> str:
    return quoted(text.replace("${", r"\${"))


@contextmanager
def _process_state_kept() -> Iterator[None]:
    """A job seeds torch and sets how the CPU computes, as a command may. A function must leave those as they were."""
    threads, flushed = torch.get_num_threads(), not torch.tensor(1e-40).mul(1)
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushed)
