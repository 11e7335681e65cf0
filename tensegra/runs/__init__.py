"""What is kept on disk: run folders with their raw records, and checkpoints.

Each name is imported when it is first used, so that reading a folder does not load torch.
"""

from typing import TYPE_CHECKING

from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.runs.acceleration import accelerate
    from tensegra.runs.audit import Audit, Findings, Subject, run_audit
    from tensegra.runs.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
    from tensegra.runs.devices import select_device
    from tensegra.runs.hub import Pretrained
    from tensegra.runs.registry import Kind, build
    from tensegra.runs.sweeps import load_runs
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        Audit="audit",
        Checkpoint="checkpoint",
        Findings="audit",
        Kind="registry",
        Pretrained="hub",
        Subject="audit",
        accelerate="acceleration",
        build="registry",
        load_checkpoint="checkpoint",
        load_runs="sweeps",
        run_audit="audit",
        save_checkpoint="checkpoint",
        select_device="devices",
    )


__all__ = [
    "Audit",
    "Checkpoint",
    "Findings",
    "Kind",
    "Pretrained",
    "Subject",
    "accelerate",
    "build",
    "load_checkpoint",
    "load_runs",
    "run_audit",
    "save_checkpoint",
    "select_device",
]
