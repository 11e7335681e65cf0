"""One job as Hydra runs it, in whichever process a launcher gives it to: its callbacks, config and task function."""

import io
import json
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partialmethod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TextIO, cast

import psutil
from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf, open_dict

from tensegra.arguments import TARGET
from tensegra.cli.leases import lease
from tensegra.cli.main import spare_the_collector
from tensegra.errors import InputError
from tensegra.jobs.composition import explained
from tensegra.registry import Kind, factory_of
from tensegra.runs.files import check_not_a_file, write_atomically
from tensegra.runs.folder import reserve
from tensegra.runs.manifest import Manifest, Note

GRACE_SECONDS = 5.0
"""How long a job that is told to stop has to put its folder in order."""


class Callbacks:
    """Those of `hydra.callbacks`, called as Hydra does: in order at a start, in reverse at an end, and never fatal."""

    def __init__(self, config: DictConfig) -> None:
        self.callbacks = []
        with explained():
            for name, options in config.hydra.callbacks.items():
                factory_of(Kind.PART, options, trusted=True, label=f"hydra.callbacks.{name}.{TARGET}")  # A loose file.
                self.callbacks.append(instantiate(options))

    def _notify(self, event: str, **arguments: Any) -> None:
        for callback in reversed(self.callbacks) if event.endswith("_end") else self.callbacks:
            try:
                getattr(callback, event)(**arguments)
            except Exception as error:
                warnings.warn(f"Callback {type(callback).__name__}.{event} raised {error!r}", stacklevel=1)

    on_run_start, on_run_end = partialmethod(_notify, "on_run_start"), partialmethod(_notify, "on_run_end")
    on_job_start, on_job_end = partialmethod(_notify, "on_job_start"), partialmethod(_notify, "on_job_end")
    on_multirun_start = partialmethod(_notify, "on_multirun_start")
    on_multirun_end = partialmethod(_notify, "on_multirun_end")


def context_of(loader: object, callbacks: Callbacks) -> HydraContext:
    """What Hydra's sweepers and launchers are given. They ask the `loader` for each job's config."""
    return HydraContext(cast(Any, loader), cast(Any, callbacks))


def error_of(result: JobReturn) -> Exception | None:
    """What a job raised, without the line that Hydra prints about it."""
    try:
        with redirect_stderr(io.StringIO()):
            _ = result.return_value
    except Exception as error:
        return error
    return None


def prepare_folder(folder: Path, config: DictConfig) -> None:
    """Callbacks and log files may write in a job's folder before the job takes it."""
    check_not_a_file(folder)
    if config.hydra.callbacks or config.hydra.job_logging.get("handlers") or config.hydra.output_subdir:
        reserve(folder)


class PlannedConfigs:
    """A launcher's config loader. A job's config travels as its last override, resolved, so that a job that starts a
    day later is still the one that was planned.
    """

    @staticmethod
    def pack(overrides: list[str], config: dict[str, Any]) -> list[str]:
        """A job as a launcher takes it."""
        return [*overrides, f"hydra.planned={json.dumps(config)}"]

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """Hydra's `ConfigLoader` method."""
        config = OmegaConf.masked_copy(master_config, "hydra")
        with open_dict(config), open_dict(config.hydra):
            config.merge_with(json.loads(sweep_overrides[-1].partition("=")[2]))
        return config


@dataclass(frozen=True)
class TaskFunction:
    """The task function that Hydra's launchers call. A job's outcome goes in its note, which outlives the launcher."""

    function: str
    """The job, as `module:function`."""
    manifest: Manifest
    launch: Path
    """The folder of this command, for the launcher's own files."""
    cwd: Path
    environment: dict[str, str | None] = field(default_factory=dict)
    """Variables to set in the worker, or with None to remove."""
    in_process: bool = False
    parent: int | None = None
    """The process that a worker on the same machine must not outlive."""

    def __call__(self, config: DictConfig) -> None:
        name, settings = HydraConfig.get().sweep.subdir, OmegaConf.to_container(config, resolve=True)
        if not self.in_process:
            spare_the_collector()
        if self.parent is not None:
            follow(self.parent)
        for variable, value in self.environment.items():
            if value is None:
                os.environ.pop(variable, None)
            else:
                os.environ[variable] = value
        try:
            # If another command has this job, wait for it. A worker that is reused may be in another folder.
            with FileLock(self.manifest.lock(name)), chdir(self.cwd):
                self._attempt(name, cast(dict[str, Any], settings))
        except KeyboardInterrupt:
            if self.parent is not None:
                os._exit(130)  # Or the pool would hand this worker its next job.
            raise

    def _attempt(self, name: str, settings: dict[str, Any]) -> None:
        note, folder, error = Note(self.launch.name, os.getpid()), self.manifest.out / name, None
        try:
            self.manifest.write(name, replace(note, waiting=True))
            with self.manifest.log(name).open("a", encoding="utf-8", buffering=1) as log, self._printing_to(log):
                try:
                    with lease(settings["device"], settings["jobs_per_device"]) as device:
                        self.manifest.write(name, note)
                        job: Callable[[dict[str, Any], Path], None] = resolve_name(self.function)
                        job({**settings, "device": device, "out": str(folder)}, folder)
                except Exception:
                    traceback.print_exc(file=log)
                    raise
        except (InputError, OSError) as mistake:
            error = str(mistake)
        except Exception as fault:
            error = f"{type(fault).__name__}: {fault}"
        with suppress(OSError):  # The disk is full, which the job has already reported.
            printed = self.manifest.log(name).read_text(encoding="utf-8", errors="replace")
            write_atomically(self.manifest.log(name), self.manifest.redacted(printed, settings).encode())
        self.manifest.write(name, replace(note, ended=True, error=error and self.manifest.redacted(error, settings)))
        if error is not None:
            raise RuntimeError(error)  # For the callbacks. The job's own error might not pickle.

    @contextmanager
    def _printing_to(self, log: TextIO) -> Iterator[None]:
        if self.in_process:
            with redirect_stdout(log), redirect_stderr(log):
                yield
            return
        # The descriptors themselves, so that native code and child processes stay off the terminal too.
        saved = {stream: os.dup(stream.fileno()) for stream in (sys.stdout, sys.stderr)}
        for stream in saved:
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())
        try:
            yield
        finally:
            for stream, descriptor in saved.items():
                with suppress(OSError):  # The disk is full, which the job has already reported.
                    stream.flush()
                os.dup2(descriptor, stream.fileno())
                os.close(descriptor)


@cache
def follow(parent: int) -> None:
    """Make this worker stop when its command tells it to or dies. Ctrl-C is the command's to handle."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            command = psutil.Process(parent)
            while command.is_running() and command.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os._exit(130)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, interrupt)
    threading.Thread(target=watch, daemon=True).start()
