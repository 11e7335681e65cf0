"""What is kept on disk: run folders with their raw records, and checkpoints.

Each name is imported when it is first used, so that reading a folder does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensegra.runs.audit import Audit, Findings, Subject, run_audit
    from tensegra.runs.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
    from tensegra.runs.devices import select_device
    from tensegra.runs.hub import Pretrained
    from tensegra.runs.registry import Kind, build
    from tensegra.runs.sweeps import load_runs
else:
    _HOMES = {
        "Audit": "audit",
        "Checkpoint": "checkpoint",
        "Findings": "audit",
        "Kind": "registry",
        "Pretrained": "hub",
        "Subject": "audit",
        "build": "registry",
        "load_checkpoint": "checkpoint",
        "load_runs": "sweeps",
        "run_audit": "audit",
        "save_checkpoint": "checkpoint",
        "select_device": "devices",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


__all__ = [
    "Audit",
    "Checkpoint",
    "Findings",
    "Kind",
    "Pretrained",
    "Subject",
    "build",
    "load_checkpoint",
    "load_runs",
    "run_audit",
    "save_checkpoint",
    "select_device",
]
