"""GPUs leased to jobs under file locks, which all sweeps on a machine share and which die with their process.

Name a GPU the same way in the `CUDA_VISIBLE_DEVICES` of all sweeps, by index or by UUID. Under Slurm, each allocation
leases only among its own devices. `device=cuda:N`, and a run without `-m`, take no lease.

The locks are in `/tmp/tensegra-leases`, unless `TENSEGRA_LEASES` names another folder.
"""

import gc
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from tensegra.runs.manifest import is_held

LEASED = ("auto", "cuda")
_POLL_SECONDS = 0.2
_used: set[int] = set()
"""This process keeps a CUDA context on each of these, so among equals it returns to one."""


def device_count() -> int:
    """How many CUDA devices this process sees."""
    import torch

    return torch.cuda.device_count()


@contextmanager
def lease(device: str, jobs_per_device: int) -> Iterator[str]:
    """The least loaded GPU as `cuda:N`, once one has room. A device that is named, or no GPU at all, needs no lease."""
    count = device_count() if device in LEASED else 0
    if not count:
        yield device
        return
    folder, names = _folder(), _names(count)
    while (taken := _take(folder, names, jobs_per_device)) is None:
        time.sleep(_POLL_SECONDS)
    index, lock = taken
    _used.add(index)
    try:
        yield f"cuda:{index}"
    finally:
        try:
            _free_memory()
        finally:
            lock.release()


def _free_memory() -> None:
    """A worker outlives its job, and what torch has cached would crowd the next tenant."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def _take(folder: Path, names: list[str], jobs_per_device: int) -> tuple[int, FileLock] | None:
    with FileLock(folder / "choosing.lock", mode=0o666):
        # Another sweep may allow more jobs a device than this one, so count every seat that exists.
        held = [{seat for seat in folder.glob(f"{name}@*.lock") if is_held(seat)} for name in names]
        index = min(range(len(names)), key=lambda index: (len(held[index]), index not in _used))
        if len(held[index]) >= jobs_per_device:
            return None
        seats = (folder / f"{names[index]}@{seat}.lock" for seat in range(jobs_per_device))
        lock = FileLock(next(seat for seat in seats if seat not in held[index]), mode=0o666)
        lock.acquire()
        return index, lock


def _names(count: int) -> list[str]:
    """Each visible device as the whole machine knows it: under CUDA_VISIBLE_DEVICES=2,3, `cuda:0` is 2."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")][:count] if visible else map(str, range(count))
    return [quote(name, safe="") for name in names]


def _folder() -> Path:
    # TMPDIR differs between users and shells, and the locks must not.
    temporary = Path("/tmp" if os.name == "posix" else tempfile.gettempdir())
    shared = Path(os.environ.get("TENSEGRA_LEASES") or temporary / "tensegra-leases")
    with suppress(FileExistsError):
        shared.mkdir(parents=True)
        shared.chmod(0o777)
    if "SLURM_JOB_ID" not in os.environ:
        return shared
    # Slurm may number every allocation's devices from 0, and has already kept the allocations apart.
    own = shared / f"slurm-{os.environ['SLURM_JOB_ID']}-{os.environ.get('SLURM_STEP_ID', 'batch')}"
    own.mkdir(exist_ok=True)
    return own
