"""What is kept on disk: run folders with their raw records, and checkpoints."""

from tensegra.runs.audit import Audit, Findings
from tensegra.runs.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from tensegra.runs.devices import select_device
from tensegra.runs.registry import Kind, build

__all__ = ["Audit", "Checkpoint", "Findings", "Kind", "build", "load_checkpoint", "save_checkpoint", "select_device"]
