"""What is kept on disk: run folders with their raw records, and checkpoints.

Each name is imported when it is first used, so that reading a folder does not load torch.
"""

from typing import TYPE_CHECKING

from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.runs.acceleration import accelerate
    from tensegra.runs.audit import Audit, Findings, Subject, run_audit
    from tensegra.runs.checkpoint import Checkpoint, load_checkpoint
    from tensegra.runs.heat_maps import HeatMap
    from tensegra.runs.hub import Pretrained
    from tensegra.runs.sweeps import load_runs
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        Audit="audit",
        Checkpoint="checkpoint",
        Findings="audit",
        HeatMap="heat_maps",
        Pretrained="hub",
        Subject="audit",
        accelerate="acceleration",
        load_checkpoint="checkpoint",
        load_runs="sweeps",
        run_audit="audit",
    )


__all__ = [
    "Audit",
    "Checkpoint",
    "Findings",
    "HeatMap",
    "Pretrained",
    "Subject",
    "accelerate",
    "load_checkpoint",
    "load_runs",
    "run_audit",
]
