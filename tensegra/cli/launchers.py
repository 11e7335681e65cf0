"""What each of Hydra's launchers needs around it: defaults, and what to do when a worker dies or the user stops."""

import multiprocessing
import os
import shutil
import subprocess
from collections.abc import Callable, Collection
from concurrent.futures import BrokenExecutor
from contextlib import suppress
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

from tensegra.cli.composition import explained
from tensegra.cli.worker import Numbering, Task, follow
from tensegra.errors import InputError
from tensegra.runs import leases

_THREAD_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_KILLED = "its process was killed, perhaps for lack of memory"
_WEEK_MINUTES = 7 * 24 * 60
_REQUEUES = 20
_SLURM_ARRAY = 1000  # The longest that Slurm takes by default.


class WorkerLost(Exception):
    """A launch is over, and at least one of its processes died in the middle of a job."""


class Launcher:
    """Any Hydra launcher, as it is configured."""

    one_death_stops_all = False
    on_this_machine = False

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        self.config, self.loader, self.options = config, loader, config.hydra.launcher

    def check_devices(self, devices: Collection[str]) -> None:
        """Refuse once what every job would refuse: a GPU, where the jobs will run and there is none."""
        wanted = sorted(device for device in devices if device.startswith("cuda"))
        if self.on_this_machine and wanted and not leases.device_count():
            from tensegra.runs.devices import select_device

            select_device(wanted[0])

    def batches(self, jobs: list[int]) -> list[list[int]]:
        """The jobs of each launch."""
        size = self._batch_size() or len(jobs)
        return [jobs[start : start + size] for start in range(0, len(jobs), size)]

    def launch(self, task: Task, jobs: list[int]) -> list[str | None]:
        """Run these jobs of the task's plan, and give the task's results once none is left running."""
        return self._start(self._build(task), jobs)

    def _batch_size(self) -> int | None:
        return None

    def _build(self, task: Task) -> Any:
        self.config.hydra.sweep.update(dir=_literal(task.launch), subdir=".")
        context = HydraContext(Numbering(self.loader.get_search_path()), Callbacks())
        with explained():
            return Plugins.instance().instantiate_launcher(context, task, self.config)

    def _start(self, launcher: Any, jobs: list[int]) -> list[str | None]:
        # Native thread pools take their size from the environment that a worker starts in.
        with env_override(dict.fromkeys(_THREAD_POOLS, str(self.config.threads))):
            try:
                returns = launcher.launch([[f"+job={job}"] for job in jobs], initial_job_idx=jobs[0])
            except ValueError as error:
                raise InputError(f"the launcher refused its options: {error}") from None
        return [result.return_value for result in returns]

    def _default(self, option: str, hydras: object, ours: Callable[[], object]) -> None:
        """Replace Hydra's default, unless the user asked for it."""
        typed = {override.partition("=")[0].lstrip("+") for override in self.config.hydra.overrides.hydra}
        if self.options[option] == hydras and f"hydra.launcher.{option}" not in typed:
            self.options[option] = ours()

    def _room(self) -> int:
        """How many jobs this machine can run at once, with none waiting for a core or a device."""
        from joblib import cpu_count  # type: ignore[import-untyped]  # It knows a container's quota.

        device, cores = self.config.device, max(1, int(cpu_count() // self.config.threads))
        # Counting GPUs means importing torch, for which a machine with no driver need not wait.
        driver = any(shutil.which(program) for program in ("nvidia-smi", "rocm-smi"))
        gpus = leases.device_count() if driver and device in leases.LEASED else int(device.startswith("cuda:"))
        return min(cores, gpus * int(self.config.jobs_per_device)) if gpus else cores


class Serial(Launcher):
    """One job after another, in this process."""

    on_this_machine = True

    def launch(self, task: Task, jobs: list[int]) -> list[str | None]:
        return super().launch(replace(task, in_process=True), jobs)


class Joblib(Launcher):
    """A pool of workers, each of which imports torch once."""

    one_death_stops_all = True
    on_this_machine = True

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        from joblib import effective_n_jobs

        super().__init__(config, loader)
        if self.options.n_jobs == 0:
            raise InputError("launcher.n_jobs must not be 0")
        self._default("n_jobs", -1, self._room)
        self._default("batch_size", "auto", lambda: 1)
        self.workers = int(effective_n_jobs(self.options.n_jobs))

    def launch(self, task: Task, jobs: list[int]) -> list[str | None]:
        at_once = min(self.workers, len(jobs))
        launcher = self._build(replace(task, parent=os.getpid()))
        # With one worker joblib would use this process, and a job that is killed would take the sweep with it.
        launcher.joblib.update(n_jobs=max(2, at_once), initializer=follow, initargs=(os.getpid(),))
        if at_once == 1:
            launcher.joblib.update(pre_dispatch=1)
        try:
            return self._start(launcher, jobs)
        except BrokenExecutor:
            raise WorkerLost(_KILLED) from None
        except (TimeoutError, multiprocessing.TimeoutError):
            raise WorkerLost("it ran past launcher.timeout") from None


class SubmititLocal(Launcher):
    """A fresh process for each job."""

    on_this_machine = True

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        super().__init__(config, loader)
        self._default("timeout_min", 60, lambda: _WEEK_MINUTES)

    def _batch_size(self) -> int:
        return self._room()  # submitit starts all that it is given at once.

    def launch(self, task: Task, jobs: list[int]) -> list[str | None]:
        from submitit.core.utils import FailedJobError, UncompletedJobError

        environment = dict(task.environment)
        # submitit shows every job the machine's first `gpus_per_node` GPUs, not the user's. A lease picks one.
        if self.options.gpus_per_node != 0:
            environment.setdefault("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
        others = set(psutil.Process().children())
        try:
            return super().launch(replace(task, parent=os.getpid(), environment=environment), jobs)
        except (UncompletedJobError, FailedJobError):
            # The launcher gives up at the first loss, while the other jobs run on.
            psutil.wait_procs(set(psutil.Process().children()) - others)
            raise WorkerLost(f"{_KILLED}; submitit's logs are in {task.launch}") from None
        except BaseException:
            for controller in set(psutil.Process().children()) - others:
                with suppress(psutil.NoSuchProcess):
                    for process in (*controller.children(recursive=True), controller):
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
            raise


class Slurm(Launcher):
    """A job array."""

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        super().__init__(config, loader)
        if not all(shutil.which(program) for program in ("sbatch", "srun")):
            raise InputError("Slurm's sbatch and srun are not on the PATH; on one machine, use launcher=joblib")
        self._default("max_num_timeout", 0, lambda: _REQUEUES)
        self._default("cpus_per_task", None, lambda: config.threads if config.threads > 1 else None)

    def _batch_size(self) -> int:
        return _SLURM_ARRAY

    def launch(self, task: Task, jobs: list[int]) -> list[str | None]:
        from submitit import SlurmJob
        from submitit.core.utils import FailedJobError, UncompletedJobError

        # The launcher keeps its jobs to itself, so they are found in a folder that holds no others.
        folder = task.launch / f"slurm-{jobs[0]}"
        self.options.submitit_folder = f"{_literal(folder)}/%j"

        def submitted() -> list[str]:
            return [file.parent.name for file in folder.glob("*/*_submitted.pkl")]

        try:
            try:
                return super().launch(task, jobs)
            except (UncompletedJobError, FailedJobError) as error:
                if not submitted():
                    raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
                for job in submitted():
                    SlurmJob(f"{folder}/%j", job).wait()
                raise WorkerLost(f"Slurm cancelled it, or it was killed; Slurm's logs are in {folder}") from None
        except (KeyboardInterrupt, SystemExit):
            if arrays := {job.partition("_")[0] for job in submitted()}:
                subprocess.run(["scancel", "--quiet", *arrays], check=False)
            raise


def launcher_for(config: DictConfig, loader: ConfigLoader) -> Launcher:
    """The launcher that a job's config names."""
    if config.hydra.callbacks or not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise InputError("a sweep takes Hydra's launchers, but not its callbacks or other sweepers")
    known = {"BasicLauncher": Serial, "JoblibLauncher": Joblib, "LocalLauncher": SubmititLocal, "SlurmLauncher": Slurm}
    return known.get(config.hydra.launcher._target_.rpartition(".")[2], Launcher)(config, loader)


def _literal(path: Path) -> str:
    return str(path).replace("${", r"\${")
