"""What each of Hydra's launchers needs around it: its defaults, and what to do when a worker dies or the user stops."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from hydra._internal.callbacks import Callbacks
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.types import HydraContext
from omegaconf import DictConfig

from tensegra.cli.composition import explained, quoted
from tensegra.cli.worker import Task, follow
from tensegra.errors import InputError
from tensegra.runs import leases

_THREAD_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_WEEK_MINUTES = 7 * 24 * 60
_REQUEUES = 20


class WorkerLost(Exception):
    """A launch has ended, and at least one of its processes died in the middle of a job."""


class Launcher:
    """Any Hydra launcher, as it is configured."""

    lost = "its process was killed, perhaps for lack of memory"
    one_death_stops_all = False

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        self.config, self.loader, self.options = config, loader, config.hydra.launcher

    def batches(self, jobs: list[int]) -> list[list[int]]:
        """The jobs of each launch."""
        return [jobs]

    def launch(self, task: Task, jobs: list[int]) -> None:
        """Run these jobs of the task's plan, and return when none is left running."""
        self._hydra(task).launch(_overrides(jobs), initial_job_idx=jobs[0])

    def _hydra(self, task: Task) -> Any:
        # A job's settings are already resolved, so a worker composes no more than its number in the plan.
        self.config.hydra.sweep.dir = folder = str(task.launch).replace("${", r"\${")
        self.config.hydra.job.config_name = "launching"
        self.config.hydra.overrides.hydra = [
            *("hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"),
            *(f"hydra.sweep.dir={quoted(folder)}", "hydra.sweep.subdir=."),
        ]
        with explained():
            context = HydraContext(self.loader, Callbacks())
            return Plugins.instance().instantiate_launcher(context, task, self.config)

    def _default(self, option: str, hydras: object, ours: object) -> None:
        """Replace Hydra's default, unless the user asked for it."""
        typed = {override.partition("=")[0].lstrip("+") for override in self.config.hydra.overrides.hydra}
        if self.options[option] == hydras and f"hydra.launcher.{option}" not in typed:
            self.options[option] = ours() if callable(ours) else ours

    def _room(self) -> int:
        """How many jobs this machine can run at once without any waiting for a core or a device."""
        from joblib import cpu_count  # It knows a container's quota.

        cores = max(1, int(cpu_count()) // self.config.threads)
        # Counting GPUs means importing torch, for which a machine with no driver need not wait.
        driver = any(shutil.which(program) for program in ("nvidia-smi", "rocm-smi"))
        if self.config.device.startswith("cuda:"):
            return min(cores, int(self.config.jobs_per_device))
        gpus = leases.device_count() if driver and self.config.device in leases.LEASED else 0
        return min(cores, gpus * int(self.config.jobs_per_device)) if gpus else cores

    @contextmanager
    def _threads(self) -> Iterator[None]:
        """Native thread pools take their size from the environment that a worker starts in."""
        with env_override(dict.fromkeys(_THREAD_POOLS, str(self.config.threads))):
            yield


class Serial(Launcher):
    """One job after another, in this process."""

    def launch(self, task: Task, jobs: list[int]) -> None:
        super().launch(replace(task, in_process=True), jobs)


class Joblib(Launcher):
    """A pool of workers, each of which imports torch once."""

    one_death_stops_all = True

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        from joblib import effective_n_jobs

        super().__init__(config, loader)
        if self.options.n_jobs == 0:
            raise InputError("launcher.n_jobs must not be 0")
        self._default("n_jobs", -1, self._room)
        self._default("batch_size", "auto", "1")
        self.workers = int(effective_n_jobs(self.options.n_jobs))

    def launch(self, task: Task, jobs: list[int]) -> None:
        at_once = min(self.workers, len(jobs))
        launcher = self._hydra(replace(task, parent=os.getpid()))
        # With one worker joblib would use this process, and a job that is killed would take the sweep with it.
        launcher.joblib.update(n_jobs=max(2, at_once), initializer=follow, initargs=(os.getpid(),))
        if at_once == 1:
            launcher.joblib.update(pre_dispatch=1)
        try:
            with self._threads():
                launcher.launch(_overrides(jobs), initial_job_idx=jobs[0])
        except BrokenExecutor:
            raise WorkerLost from None


class SubmititLocal(Launcher):
    """A fresh process for each job."""

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        super().__init__(config, loader)
        self._default("timeout_min", 60, _WEEK_MINUTES)

    def batches(self, jobs: list[int]) -> list[list[int]]:
        """submitit would start every job at once."""
        size = self._room()
        return [jobs[start : start + size] for start in range(0, len(jobs), size)]

    def launch(self, task: Task, jobs: list[int]) -> None:
        from submitit.core.utils import UncompletedJobError

        environment: dict[str, Any] = {}
        if self.options.gpus_per_node is None:  # submitit would hide every GPU.
            environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        task = replace(task, parent=os.getpid(), environment=environment | task.environment)
        others = set(psutil.Process().children())
        try:
            with self._threads():
                super().launch(task, jobs)
        except (UncompletedJobError, RuntimeError):
            psutil.wait_procs(set(psutil.Process().children()) - others)
            raise WorkerLost from None
        except BaseException:
            for controller in set(psutil.Process().children()) - others:
                with suppress(psutil.NoSuchProcess):
                    for process in (*controller.children(recursive=True), controller):
                        process.kill()
            raise


class Slurm(Launcher):
    """A job array."""

    lost = "Slurm ended it: it was cancelled, or ran out of memory or time"

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        super().__init__(config, loader)
        if not all(shutil.which(program) for program in ("sbatch", "srun")):
            raise InputError("Slurm's sbatch and srun are not on the PATH; on one machine, use launcher=joblib")
        self._default("max_num_timeout", 0, _REQUEUES)
        self._default("cpus_per_task", None, config.threads if config.threads > 1 else None)

    def launch(self, task: Task, jobs: list[int]) -> None:
        from submitit import SlurmJob
        from submitit.core.utils import FailedJobError, UncompletedJobError

        # The launcher keeps its jobs to itself, so they are found by their folders.
        folder = task.launch / "submitit"
        self.options.submitit_folder = f"{folder}/%j"
        earlier = _submitted(folder)
        try:
            try:
                with self._threads():
                    super().launch(task, jobs)
            except (UncompletedJobError, FailedJobError) as error:
                if not (submitted := _submitted(folder) - earlier):
                    raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
                for job in submitted:
                    SlurmJob(f"{folder}/%j", job).wait()
                raise WorkerLost from None
        except (KeyboardInterrupt, SystemExit):
            if submitted := _submitted(folder) - earlier:
                subprocess.run(["scancel", "--quiet", *{job.partition("_")[0] for job in submitted}], check=False)
            raise


def launcher_for(config: DictConfig, loader: ConfigLoader) -> Launcher:
    """The launcher that a job's config names."""
    if config.hydra.callbacks or not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise InputError("a sweep takes Hydra's launchers, but not its callbacks or other sweepers")
    known = {"BasicLauncher": Serial, "JoblibLauncher": Joblib, "LocalLauncher": SubmititLocal, "SlurmLauncher": Slurm}
    return known.get(config.hydra.launcher._target_.rpartition(".")[2], Launcher)(config, loader)


def _overrides(jobs: list[int]) -> list[list[str]]:
    return [[f"+job={job}"] for job in jobs]


def _submitted(folder: Path) -> set[str]:
    return {file.parent.name for file in folder.glob("*/*_submitted.pkl")}
