"""One job of a sweep, in whichever process a launcher gives it to."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TextIO
from unittest.mock import patch

import psutil
from filelock import FileLock
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from omegaconf import DictConfig, open_dict

from tensegra.errors import InputError
from tensegra.runs.files import read_json, write_atomically
from tensegra.runs.leases import lease
from tensegra.runs.manifest import FORMAT, Manifest, Note

PLAN = "plan.json"
GRACE_SECONDS = 5.0
"""How long a job that is told to stop has to put its folder in order."""


class Numbering(ConfigLoaderImpl):
    """Launchers ask this for each job's config. Its settings are in the plan, resolved, so it needs only its number."""

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config, (number,) = deepcopy(master_config), sweep_overrides
        with open_dict(config):
            config.job = int(number.removeprefix("+job="))
        return config


@dataclass(frozen=True)
class Task:
    """The task function that Hydra's launchers call. A job's outcome goes in its note, which outlives the launcher."""

    function: str
    """The job, as `module:function`."""
    manifest: Manifest
    launch: Path
    """The folder of this launch, which holds its plan."""
    cwd: Path
    environment: dict[str, str | None]
    """Variables to set for the job, or with None to remove."""
    in_process: bool = False
    parent: int | None = None
    """The process that a worker on the same machine must not outlive."""

    def __call__(self, config: DictConfig) -> str | None:
        """Gives the reason if not even the note could be written."""
        name, settings = read_json(self.launch / PLAN, FORMAT)["jobs"][config.job]
        if self.parent is not None:
            follow(self.parent)
        try:
            # If another command has this job, wait for it. A worker that is reused may be in another folder.
            with FileLock(self.manifest.lock(name)), chdir(self.cwd), patch.dict(os.environ):
                for variable, value in self.environment.items():
                    if value is None:
                        os.environ.pop(variable, None)
                    else:
                        os.environ[variable] = value
                self._attempt(name, settings)
        except OSError as error:
            return str(error)
        except KeyboardInterrupt:
            if self.parent is not None:
                os._exit(130)  # Or the pool would hand this worker its next job.
            raise
        return None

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
