"""Seeing planned jobs through a launcher, whatever becomes of its workers."""

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import psutil

from tensegra.cli.launchers import Launcher, WorkerLost
from tensegra.cli.monitor import monitor
from tensegra.cli.worker import GRACE_SECONDS, PLAN, Task
from tensegra.runs.files import write_json
from tensegra.runs.manifest import FORMAT, HIDDEN, Manifest, Note, is_held


def dispatch(
    function: str, jobs: Mapping[str, dict[str, Any]], manifest: Manifest, launcher: Launcher
) -> dict[str, str | None]:
    """Run `function` on each job's settings, and give each job's error or None."""
    launches = manifest.out / HIDDEN / "launches"
    launches.mkdir(exist_ok=True)
    launch = Path(mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir=launches))
    launch.chmod(launches.stat().st_mode)
    write_json(launch / PLAN, FORMAT, {"jobs": list(jobs.items())})
    task = Task(function, manifest, launch, Path.cwd(), dict(launcher.config.hydra.job.env_set))
    names = list(jobs)
    for name in names:
        if (earlier := manifest.note(name)) is not None and earlier.ended:
            manifest.write(name, Note(launch="", waiting=True))  # No longer failed, but pending.

    def note(name: str) -> Note | None:
        found = manifest.note(name)
        return found if found is not None and found.launch == launch.name else None

    def stop() -> None:
        pids = {name: found.pid for name in names if (found := note(name)) and not found.ended}
        _interrupt({manifest.lock(name): pid for name, pid in pids.items() if pid is not None})

    unnoted: dict[int, str | None] = {}
    with monitor(names, note), _stopped_by_signals(stop):
        queue = deque(launcher.batches(list(range(len(names)))))
        while queue:
            batch = queue.popleft()
            try:
                unnoted.update(zip(batch, launcher.launch(task, batch), strict=True))
            except WorkerLost as lost:
                notes = {job: note(names[job]) for job in batch}
                unstarted = [job for job, found in notes.items() if found is None]
                caught = [job for job, found in notes.items() if found is not None and not found.ended]
                if launcher.one_death_stops_all and len(batch) > max(1, len(unstarted)):
                    # Any job that was running may be the cause. Halve them until it is alone; the others resume.
                    queue.extend(filter(None, (unstarted, caught[::2], caught[1::2])))
                    continue
                for job in (*caught, *unstarted):
                    manifest.write(names[job], Note(launch.name, ended=True, error=manifest.redacted(str(lost))))

    (launch / PLAN).unlink()  # It has this machine's paths, and no worker is left to read it.

    def outcome(job: int) -> str | None:
        found = manifest.note(names[job])
        if found is not None and found.ended:
            return found.error
        return unnoted.get(job) or "another command has taken it over"

    return {name: outcome(job) for job, name in enumerate(names)}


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
