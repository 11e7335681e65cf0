"""Sweeps. Hydra's sweeper chooses the jobs, and Hydra's launcher runs them.

`Sweep` stands between the two: it gives each job its folder, skips those that have finished, and keeps the manifest.

Hydra's `run.dir`, `sweep.dir`, `sweep.subdir`, `callbacks` and `sweeper.params` work as usual. `job.chdir` has no
effect. `${hydra:…}` is resolved before the launch, so `job.id` is the job's number even on Slurm. `multirun.yaml` and
`.hydra/` are not kept, since they name the machine's folders. In place of `--config-name`, add a group of your own as
`+experiment=NAME`.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cached_property
from itertools import islice
from math import prod
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tensegra.cli.launchers import launcher_for
from tensegra.cli.objective import Objective
from tensegra.cli.repeats import check_unchanged, is_done
from tensegra.cli.worker import Callbacks, PlannedConfigs, TaskFunction, context_of, prepare_folder
from tensegra.errors import InputError
from tensegra.jobs.composition import (
    JOBS,
    Composer,
    explained,
    is_for_hydra,
    key_of,
    literal,
    resolve,
    results_folder,
    session,
    spelled_out,
)
from tensegra.options import check_choice
from tensegra.runs.files import check_not_a_file
from tensegra.runs.folder import RUN
from tensegra.runs.identity import config_hash
from tensegra.runs.manifest import HIDDEN, Manifest, Planned

MAX_JOBS = 10_000


def run_jobs(
    verb: str, jobs: Mapping[str, Sequence[str]], out: Path, overrides: Sequence[str] = ()
) -> dict[str, str | None]:
    """Run each job in its folder under `out`, and give its error message, or None if it has finished, now or earlier.

    `jobs` maps a relative folder to its overrides. `overrides` come after each job's own, and choose the launcher.
    Overrides that cannot be composed, or a change since an earlier call, raise `InputError` before any job starts.
    """
    check_choice("verb", verb, JOBS)
    _check_names(list(jobs))
    if not jobs:
        return {}
    with session() as loader:
        composer, lines = Composer(verb, loader), {name: [*own, *overrides] for name, own in jobs.items()}
        config = composer.config(next(iter(lines.values())))
        if is_search(config):
            raise InputError("a sweeper chooses the jobs of -m, and a study or run_jobs lists its own")
        sweep = Sweep(composer, config, Path(out))
        with sweep.between_callbacks():
            sweep.execute([sweep.plan(line, number, name) for number, (name, line) in enumerate(lines.items())])
    return {name: sweep.errors.get(name) for name in jobs}


class Sweep:
    """The jobs of one command, in the folder `out`. `config` is that of its first job, and sets up Hydra for all."""

    def __init__(self, composer: Composer, config: DictConfig, out: Path) -> None:
        check_not_a_file(out)
        if (out / RUN).exists():
            raise InputError(f"{out} already holds another run; choose another out")
        if config.objective and not is_search(config):
            raise InputError("objective is for a sweeper that searches, such as hydra/sweeper=optuna")
        self.composer, self.config, self.out, self.manifest = composer, config, out, Manifest(out.absolute())
        self._place(config, 0, "")
        self.callbacks = Callbacks(config)
        self.launcher = launcher_for(deepcopy(config), self.callbacks)
        self.objective: Objective | None = None
        self.jobs: dict[str, Planned] = {}
        self.errors: dict[str, str | None] = {}
        """Of the jobs that were launched. The others had already finished."""
        self._shared: list[str] = []
        self._packed: dict[str, list[str]] = {}

    def run(self, overrides: Sequence[str]) -> None:
        """Let the configured sweeper launch what it makes of the overrides."""
        self._shared = [spelled_out(text) for text in overrides if is_for_hydra(text)]
        arguments = [spelled_out(text, sweeping=True) for text in overrides if not is_for_hydra(text)]
        self.config.hydra.overrides.task = arguments
        config = deepcopy(self.config)
        with TemporaryDirectory() as scratch, explained():
            if is_search(config):
                self._prepare_search(config)
            else:
                listed = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
                _check_grid([*listed, *arguments], self.composer.loader)
                config.hydra.sweep.dir = literal(scratch)  # For its multirun.yaml, which has this machine's paths.
            with self.between_callbacks():
                sweeper = self._sweeper(config)
                try:
                    sweeper.sweep(arguments)
                except (RuntimeError, ValueError) as error:
                    # A sweeper may give up on a job's error, or when all have failed. Their own messages say why.
                    reasons = [self.errors.get(name) for name in self.jobs]
                    gave_up = str(error.__context__ or error) in reasons or (reasons and all(reasons))
                    if isinstance(error, InputError) or not gave_up:
                        raise

    @contextmanager
    def between_callbacks(self) -> Iterator[None]:
        """Tell Hydra's callbacks that the sweep starts, and that it has ended."""
        if self.callbacks.callbacks:
            self.out.mkdir(parents=True, exist_ok=True)
        self.callbacks.on_multirun_start(config=self.config, config_name=self.composer.verb)
        yield
        self.callbacks.on_multirun_end(config=self.config, config_name=self.composer.verb)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """Hydra's `Launcher.launch`: run a batch of jobs, and give what the sweeper may know of them."""
        lines = [[self._respelt(text) for text in line] for line in job_overrides]
        names = [self.plan([*self._shared, *line], number) for number, line in enumerate(lines, initial_job_idx)]
        self.execute(names)
        results = [JobReturn(line, status=JobStatus.COMPLETED) for line in lines]
        for name, result in zip(names, results, strict=True):
            result.working_dir = str(self.manifest.out / name)
            if self.objective is not None and (error := self.errors.get(name)):
                result.status, result.return_value = JobStatus.FAILED, RuntimeError(error)
            elif self.objective is not None:
                result.return_value = self.objective.value(self.out / name, self.jobs[name].settings)
        return results

    def plan(self, overrides: Sequence[str], number: int, name: str | None = None) -> str:
        """Resolve a job's settings, and give its folder: `name`, `hydra.sweep.subdir`, or the settings' hash."""
        config = self.composer.config(overrides)
        if name is None and results_folder(config, "sweep") != self.out:
            raise InputError("a sweep has one out, and gives each job a folder in it")
        if name is None:
            self._place(config, number, "")
            settings = _checked(resolve(config), overrides)
            seed = settings["seed"] if isinstance(settings.get("seed"), int) else ""
            name = config.hydra.sweep.subdir or f"seed{seed}-{config_hash(settings)[:12]}"
        self._place(config, number, name)
        job = Planned(self.composer.verb, list(overrides), _checked(resolve(config), overrides))
        if self.objective is not None:
            self.objective.check(job.settings)
        if config_hash(self.jobs.setdefault(name, job).settings) != config_hash(job.settings):
            raise InputError(f"hydra.sweep.subdir gives jobs with different settings the one folder {name}")
        node = {
            "sweep": {"dir": literal(self.manifest.out), "subdir": literal(name)},
            "overrides": OmegaConf.to_container(config.hydra.overrides),
            "job": {"override_dirname": literal(config.hydra.job.override_dirname)},
            "runtime": {"choices": dict(config.hydra.runtime.choices)},
        }
        self._packed.setdefault(name, PlannedConfigs.pack(job.overrides, {**literal(job.settings), "hydra": node}))
        return name

    def execute(self, names: Sequence[str]) -> None:
        """Run those of the planned jobs that are left to do. Any mistake is found before the first one starts."""
        _check_names(list(self.jobs))
        manifest, known = self.manifest, self.manifest.jobs()
        jobs = {name: self.jobs[name] for name in names if name not in self.errors}
        check_unchanged(self.out, jobs, known)
        left = [name for name, job in jobs.items() if not is_done(manifest, name, job, known.get(name))]
        self.launcher.check_devices({jobs[name].settings["device"] for name in left})
        if not left:
            return
        for name in left:
            prepare_folder(self.out / name, self.config)
        manifest.add({name: jobs[name] for name in left})
        # Those tried before go last: one may be what killed a serial sweep, or still be running under another command.
        left.sort(key=lambda name: manifest.note(name) is not None)
        self.errors |= self.launcher.run(self._task, {name: self._packed[name] for name in left})
        for name in filter(self.errors.get, left):
            with suppress(OSError):  # Hydra makes a job's folder first, and one that was refused must leave none.
                (self.out / name).rmdir()

    @cached_property
    def _task(self) -> TaskFunction:
        (launches := self.manifest.out / HIDDEN / "launches").mkdir(exist_ok=True)
        launch = Path(mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir=launches))
        launch.chmod(launches.stat().st_mode)
        return TaskFunction(JOBS[self.composer.verb], self.manifest, launch, Path.cwd())

    def _place(self, config: DictConfig, number: int, name: str) -> None:
        """Fill in what Hydra would know only once the job runs, so that its settings can refer to it."""
        node = config.hydra
        config.out = node.sweep.dir = literal(self.out)
        node.mode, node.job.num, node.job.id = RunMode.MULTIRUN, number, str(number)
        node.runtime.output_dir = literal(self.manifest.out / name)
        if name:
            node.sweep.subdir = literal(name)

    def _sweeper(self, config: DictConfig) -> Sweeper:
        """The configured sweeper, with this as its `launcher`. Optuna's, like others, wraps a second that has it."""
        context = context_of(self.composer, self.callbacks)
        sweeper = Plugins.instance().instantiate_sweeper(config=config, hydra_context=context, task_function=resolve)
        owners = [one for one in (sweeper, *vars(sweeper).values()) if isinstance(one, Sweeper)]
        if not (owners := [one for one in owners if vars(one).get("launcher")]):
            raise InputError(f"{type(sweeper).__name__} must set `self.launcher` in `setup`, as Hydra's sweepers do")
        for owner in owners:
            owner.launcher = cast(Launcher, self)
        return sweeper

    def _respelt(self, override: str) -> str:
        """A sweeper writes a deletion as `~KEY=null`, and Optuna's writes a choice of null as Python does."""
        if self.objective is not None and self.objective.optuna and override.endswith("=None"):
            return f"{override.removesuffix('None')}null"
        return override.removesuffix("=null") if override.startswith("~") else override

    def _prepare_search(self, config: DictConfig) -> None:
        self._shared.append("split=selection")
        self.objective, options = Objective(self.composer.verb, config, resolve(config)), config.hydra.sweeper
        if not self.objective.optuna:
            return
        if "hydra.sweeper.max_failure_rate" not in map(key_of, self._shared) and not options.max_failure_rate:
            options.max_failure_rate = 1.0  # A trial that diverges is a result, and the search goes on.
        if options.storage is None and options.sampler.get("seed", 0) is None:
            options.sampler.seed = 0  # So that a repeat proposes the same trials, and finds them finished.
        if options.storage is not None:
            self.out.mkdir(parents=True, exist_ok=True)  # The database may be in it.


def is_search(config: DictConfig) -> bool:
    """Whether the sweeper may choose jobs by their results, as any but Hydra's grid may."""
    return not config.hydra.sweeper._target_.endswith(".BasicSweeper")


def first_job(overrides: Sequence[str], loader: ConfigLoader) -> list[str]:
    """The overrides with the first of each list of values, and with no interval."""
    line = []
    for override in _parsed(overrides, loader):
        if not override.is_sweep_override():
            line.append(str(override.input_line))
        elif override.is_hydra_override():
            raise InputError(f"cannot sweep {override.input_line}: a command sets up Hydra once, for all its jobs")
        elif override.is_discrete_sweep():
            line += [f"{override.get_key_element()}={value}" for value in islice(override.sweep_string_iterator(), 1)]
    return line


def _parsed(overrides: Sequence[str], loader: ConfigLoader) -> list[Override]:
    with explained():
        return OverridesParser.create(loader).parse_overrides([spelled_out(text, sweeping=True) for text in overrides])


def _check_grid(overrides: Sequence[str], loader: ConfigLoader) -> None:
    """Hydra's sweeper lists every job before it launches any, however many there are."""
    sizes = []
    for override in {override.get_key_element(): override for override in _parsed(overrides, loader)}.values():
        if override.is_interval_sweep():
            raise InputError(f"cannot sweep {override.input_line}: give A,B or range(A,B), or hydra/sweeper=optuna")
        if override.is_sweep_override():
            sizes.append(len(list(islice(override.sweep_string_iterator(), MAX_JOBS + 1))))
            if not sizes[-1]:
                raise InputError(f"{override.input_line} gives no value, so the sweep has no job")
    if prod(sizes) > MAX_JOBS:
        raise InputError(f"a sweep takes at most {MAX_JOBS:,} jobs; split it into several commands")


def _checked(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for name in ("threads", "jobs_per_device"):
        if type(settings.get(name)) is not int or settings[name] < 1:
            raise InputError(f"{name} must be a positive whole number, got {settings.get(name)!r}")
    if not isinstance(settings.get("device"), str):
        raise InputError(f"unknown device {settings.get('device')!r}; use auto, cpu, cuda or cuda:N")
    try:
        json.dumps(settings, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError(f"settings must be text or finite numbers, but got {' '.join(overrides)}") from None
    return settings


def _check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_JOBS:
        raise InputError(f"a sweep takes at most {MAX_JOBS:,} jobs, got {len(names):,}")
    folders = set(names)
    for name in names:
        if any(not part or part.startswith(".") for part in name.split("/")):
            raise InputError(f"a job's folder must be a plain relative path, such as arm/seed0; got {name!r}")
        if outer := [str(parent) for parent in PurePosixPath(name).parents if str(parent) in folders]:
            raise InputError(f"job {name} would be inside job {outer[0]}")
