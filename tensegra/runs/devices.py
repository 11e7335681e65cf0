"""Where the networks run. Environments always run on the CPU."""

import ctypes
import platform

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


def release_free_memory() -> None:
    """Hand the heap's free pages back to the system, which glibc does by itself only for those at its end.

    Batches of text differ in size, and the kernels that are kept for each size come to lie between the freed tensors.
    Without this, training with a language model holds another gigabyte every 200 updates.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
