"""What is kept on disk: run folders with their raw records, and checkpoints.

The names for auditing and accelerating a loaded agent are offered here too, though their code is in `tensegra.rollout`.
Each name is imported when it is first used, so that reading a folder does not load torch.
"""

from typing import TYPE_CHECKING

from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.rollout.acceleration import accelerate
    from tensegra.rollout.audit import Audit, Findings, Subject, run_audit
    from tensegra.runs.checkpoint import Checkpoint, load_checkpoint
    from tensegra.runs.hub import Pretrained
    from tensegra.runs.sweeps import load_runs
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        Audit="tensegra.rollout.audit",
        Checkpoint="checkpoint",
        Findings="tensegra.rollout.audit",
        Pretrained="hub",
        Subject="tensegra.rollout.audit",
        accelerate="tensegra.rollout.acceleration",
        load_checkpoint="checkpoint",
        load_runs="sweeps",
        run_audit="tensegra.rollout.audit",
    )


__all__ = [
    "Audit",
    "Checkpoint",
    "Findings",
    "Pretrained",
    "Subject",
    "accelerate",
    "load_checkpoint",
    "load_runs",
    "run_audit",
]
