"""Seeing jobs through any of Hydra's launchers: our defaults, progress, and a worker that dies or a user who stops.

Our defaults differ from Hydra's. joblib's `n_jobs` is the cores over `threads`, and at most the GPUs times
`jobs_per_device`. `submitit_local` runs batches of that size, for up to a week. Slurm takes arrays of up to 1,000 jobs,
one at a time, with `max_num_timeout` 20 and `cpus_per_task` following `threads`.

If a joblib worker is killed, the jobs that were running resume in smaller and smaller groups, and only one that dies
alone has failed. In series, a job that is killed takes the command with it, so a repeat tries the untried jobs first.
"""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, env_override
from omegaconf import DictConfig
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from tensegra.cli import leases
from tensegra.cli.worker import GRACE_SECONDS, Callbacks, PlannedConfigs, TaskFunction, context_of, error_of, follow
from tensegra.errors import InputError
from tensegra.jobs.composition import explained, key_of, literal
from tensegra.runs.manifest import Note, is_held

Batch = Sequence[list[str]]
"""Jobs, each as `PlannedConfigs` packs it."""

_THREAD_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_KILLED = "its process was killed, perhaps for lack of memory"
_WEEK_MINUTES = 7 * 24 * 60
_REQUEUES = 20
_SLURM_ARRAY = 1000  # The longest that Slurm takes by default.


class WorkerLost(Exception):
    """A launch is over, and at least one of its processes died in the middle of a job."""


class Launcher:
    """Any Hydra launcher, as it is configured."""

    one_death_stops_all = False
    counted = 0
    """The jobs launched so far."""

    def __init__(self, config: DictConfig, callbacks: Callbacks) -> None:
        self.config, self.callbacks, self.options = config, callbacks, config.hydra.launcher

    def check_devices(self, devices: Collection[str]) -> None:
        """Refuse once what every job would refuse: a GPU, where the jobs will run and there is none."""
        wanted = sorted(device for device in devices if device.startswith("cuda"))
        if isinstance(self, Serial | Joblib | SubmititLocal) and wanted and not leases.device_count():
            from tensegra.devices import select_device

            select_device(wanted[0])

    def run(self, task: TaskFunction, jobs: Mapping[str, list[str]]) -> dict[str, str | None]:
        """Run the jobs, which are keyed by their folders, whatever becomes of the workers. Give each one's error."""
        manifest, names, unnoted = task.manifest, list(jobs), dict[str, Exception | None]()
        for name in names:
            if (earlier := manifest.note(name)) is not None and earlier.ended:
                manifest.write(name, Note(launch="", waiting=True))  # No longer failed, but pending.

        def note(name: str) -> Note | None:
            found = manifest.note(name)
            return found if found is not None and found.launch == task.launch.name else None

        def stop() -> None:
            _interrupt({manifest.lock(name): n.pid for name in names if (n := note(name)) and n.pid and not n.ended})

        size = self._batch_size() or len(names)
        queue = deque(names[start : start + size] for start in range(0, len(names), size))
        with _progress(names, note), _stopped_by_signals(stop):
            while queue:
                batch = queue.popleft()
                try:
                    results = self.launch(task, [jobs[name] for name in batch])
                    unnoted.update(zip(batch, map(error_of, results), strict=True))
                except WorkerLost as lost:
                    notes = {name: note(name) for name in batch}
                    unstarted = [name for name, found in notes.items() if found is None]
                    caught = [name for name, found in notes.items() if found is not None and not found.ended]
                    if self.one_death_stops_all and len(batch) > max(1, len(unstarted)):
                        # Any job that was running may be the cause. Halve them until it is alone; the others resume.
                        queue.extend(filter(None, (unstarted, caught[::2], caught[1::2])))
                        continue
                    for name in (*caught, *unstarted):
                        manifest.write(name, Note(task.launch.name, ended=True, error=manifest.redacted(str(lost))))
                finally:
                    self.counted += len(batch)
        return {
            name: found.error
            if (found := manifest.note(name)) is not None and found.ended
            else str(unnoted.get(name) or "another command has taken it over")
            for name in names
        }

    def launch(self, task: TaskFunction, jobs: Batch) -> Sequence[JobReturn]:
        """Hand one batch to Hydra's launcher, and give its results once none is left running."""
        return self._start(self._build(task), jobs)

    def _batch_size(self) -> int | None:
        return None

    def _build(self, task: TaskFunction) -> Any:
        self.config.hydra.sweep.dir = literal(task.launch)  # Each job's own config has the sweep's real folder.
        context = context_of(PlannedConfigs(), self.callbacks)
        with explained():
            return Plugins.instance().instantiate_launcher(context, task, self.config)

    def _start(self, launcher: Any, jobs: Batch) -> Sequence[JobReturn]:
        # Native thread pools take their size from the environment that a worker starts in.
        with env_override(dict.fromkeys(_THREAD_POOLS, str(self.config.threads))):
            try:
                return list(launcher.launch(jobs, initial_job_idx=self.counted))
            except ValueError as error:
                raise InputError(f"the launcher refused its options: {error}") from None

    def _default(self, option: str, hydras: object, ours: Callable[[], object]) -> None:
        """Replace Hydra's default, unless the user asked for it."""
        typed = map(key_of, self.config.hydra.overrides.hydra)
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

    def launch(self, task: TaskFunction, jobs: Batch) -> Sequence[JobReturn]:
        return super().launch(replace(task, in_process=True), jobs)


class Joblib(Launcher):
    """A pool of workers, each of which imports torch once."""

    one_death_stops_all = True

    def __init__(self, config: DictConfig, callbacks: Callbacks) -> None:
        from joblib import effective_n_jobs

        super().__init__(config, callbacks)
        if self.options.n_jobs == 0:
            raise InputError("launcher.n_jobs must not be 0")
        self._default("n_jobs", -1, self._room)
        self._default("batch_size", "auto", lambda: 1)
        self.workers = int(effective_n_jobs(self.options.n_jobs))

    def launch(self, task: TaskFunction, jobs: Batch) -> Sequence[JobReturn]:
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

    def __init__(self, config: DictConfig, callbacks: Callbacks) -> None:
        super().__init__(config, callbacks)
        self._default("timeout_min", 60, lambda: _WEEK_MINUTES)

    def _batch_size(self) -> int:
        return self._room()  # submitit starts all that it is given at once.

    def launch(self, task: TaskFunction, jobs: Batch) -> Sequence[JobReturn]:
        from submitit.core.utils import FailedJobError, UncompletedJobError

        # submitit shows every job the machine's first `gpus_per_node` GPUs, not the user's. A lease picks one.
        hidden = self.options.gpus_per_node == 0 or _VISIBLE in self.config.hydra.job.env_set
        environment = {} if hidden else {_VISIBLE: os.environ.get(_VISIBLE)}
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

    def __init__(self, config: DictConfig, callbacks: Callbacks) -> None:
        super().__init__(config, callbacks)
        if not all(shutil.which(program) for program in ("sbatch", "srun")):
            raise InputError("Slurm's sbatch and srun are not on the PATH; on one machine, use launcher=joblib")
        self._default("max_num_timeout", 0, lambda: _REQUEUES)
        self._default("cpus_per_task", None, lambda: config.threads if config.threads > 1 else None)

    def _batch_size(self) -> int:
        return _SLURM_ARRAY

    def launch(self, task: TaskFunction, jobs: Batch) -> Sequence[JobReturn]:
        from submitit import SlurmJob
        from submitit.core.utils import FailedJobError, UncompletedJobError

        # The launcher keeps its jobs to itself, so they are found in a folder that holds no others.
        folder = task.launch / f"slurm-{self.counted}"
        self.options.submitit_folder = f"{literal(folder)}/%j"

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


def launcher_for(config: DictConfig, callbacks: Callbacks) -> Launcher:
    """The launcher that a job's config names."""
    known = {"BasicLauncher": Serial, "JoblibLauncher": Joblib, "LocalLauncher": SubmititLocal, "SlurmLauncher": Slurm}
    return known.get(config.hydra.launcher._target_.rpartition(".")[2], Launcher)(config, callbacks)


def _interrupt(workers: Mapping[Path, int]) -> None:
    """Tell those of our workers that hold these locks to stop, and give them a moment to let go."""
    ours = {process.pid: process for process in psutil.Process().children(recursive=True)}
    locks = [lock for lock, pid in workers.items() if pid in ours]
    for lock in locks:
        with suppress(psutil.NoSuchProcess):
            ours[workers[lock]].terminate()
    deadline = time.monotonic() + GRACE_SECONDS
    while any(map(is_held, locks)) and time.monotonic() < deadline:
        time.sleep(0.05)


@contextmanager
def _stopped_by_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C and SIGTERM first stop the jobs, and then unwind through the launcher, which removes its workers."""

    def handle(number: int, _: object) -> None:
        stop()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _progress(names: Sequence[str], note: Callable[[str], Note | None]) -> Iterator[None]:
    """A bar, and a line as each job ends. A thread follows their notes, since a launcher says nothing until the end."""
    console = Console(file=sys.stderr, soft_wrap=True)  # Bound now: a job in this process redirects the name.
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )
    task, left, over = bar.add_task("", total=len(names)), dict.fromkeys(names), threading.Event()

    def look() -> None:
        running = 0
        for name in list(left):
            found = note(name)
            if found is not None and found.ended:
                del left[name]
                outcome = "finished" if found.error is None else "failed"
                console.print(Text(f"[{len(names) - len(left)}/{len(names)}] {name} {outcome}"))
            elif found is not None and not found.waiting:
                running += 1
        bar.update(task, completed=len(names) - len(left), description=f"{running} running", refresh=True)

    def watch() -> None:
        while not over.wait(1 + len(left) / 200):  # Gentle on a shared file system.
            look()

    thread = threading.Thread(target=watch, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            look()
