"""The `tensegra` command, and its jobs from Python.

Verbs are entry points, loaded only when called, so that `--help` never imports torch.
"""

from typing import TYPE_CHECKING

from tensegra.cli.main import main
from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.cli.sweeping import compose, run_jobs
else:
    __getattr__, __dir__ = on_first_use(__name__, compose="sweeping", run_jobs="sweeping")

__all__ = ["compose", "main", "run_jobs"]
