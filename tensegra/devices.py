"""Choosing where the networks run, and setting up the process for the CPU."""

import ctypes
import platform

import psutil
import torch

from tensegra.errors import InputError


def select_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where there is one, else the CPU. Any other name is one that `torch.device` takes."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N") from None
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator is not None and accelerator.type == device.type else 0
    if device.type != "cpu" and (device.index or 0) >= count:
        raise InputError(f"device {name!r} is not available: torch sees {count} {device.type} devices; use device=auto")
    return device


def configure_cpu(threads: int) -> None:
    """Process-wide settings, for the command line. Saturated gates give denormal numbers, on which CPUs crawl."""
    if threads < 1:
        raise InputError(f"threads must be positive, got {threads}")
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)


class HeapTrimmer:
    """Hands the heap's free pages back to the system, which glibc does by itself only for those at its end.

    Batches of text differ in size, so their tensors seldom fit the holes that the last ones left. Without this,
    training with a language model holds another gigabyte every 200 updates.
    """

    def __init__(self, slack: int = 2**29) -> None:
        self._slack, self._process, self._needed = slack, psutil.Process(), 0
        self._trim()

    def after_update(self) -> None:
        """Trim if the process holds `slack` bytes more than it did one update after the last time."""
        resident = self._process.memory_info().rss
        self._needed = self._needed or resident
        if resident > self._needed + self._slack:
            self._trim()

    def _trim(self) -> None:
        self._needed = 0
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
