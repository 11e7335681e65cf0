"""The `tensegra` command and its sweeps, which Python can call too.

Verbs are entry points, loaded only when called, so that `--help` never imports torch.
"""

from typing import TYPE_CHECKING

from tensegra.cli.main import main
from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.cli.sweeping import run_jobs
    from tensegra.jobs.composition import compose
else:
    __getattr__, __dir__ = on_first_use(__name__, compose="tensegra.jobs.composition", run_jobs="sweeping")

__all__ = ["compose", "main", "run_jobs"]
