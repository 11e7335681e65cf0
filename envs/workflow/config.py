"""The workflow environment's settings."""

from dataclasses import dataclass
from typing import Literal

from tensegra.errors import InputError
from tensegra.options import SHARE, check_ranges

from .graphs import MAX_SLOTS

_SHARES = ("pinned", "announced", "late", "cutoff", "missing", "foreign", "outdated", "borrowed", "extreme")


@dataclass(frozen=True)
class WorkflowConfig:
    """The settings of `WorkflowEnv`. A pair is an inclusive range; `check` and `risk` are drawn log-uniformly."""

    file: str | None = None
    """A WfFormat file. Its graph and run times replace `steps`, `depth` and `spread`."""
    steps: tuple[int, int] = (8, 24)
    depth: tuple[int, int] = (2, 5)
    """The steps on the longest path."""
    spread: float = 1.0
    """σ of the logarithm of a step's cost."""
    check: tuple[float, float] = (0.1, 1.0)
    """The price of a validation or a probe, in mean step costs."""
    fee: float = 0.02
    """The price of a retrieval or a reuse, and a revision's surcharge, in mean step costs."""
    pinned: float = 0.5
    """The share of requirements that never change silently."""
    risk: tuple[float, float] = (0.01, 0.3)
    """The public chance that any other requirement does, and that a borrowed record is for other entities."""
    announced: float = 0.1
    """The chance of an announced change, for each requirement."""
    late: float = 0.25
    """The share of changes that come during the episode."""
    cutoff: float = 0.25
    """The share of steps whose value these changes leave as it was."""
    missing: float = 0.1
    """The chance that a look-up finds nothing."""
    foreign: float = 0.05
    """The chance that a record says that it was made for other entities."""
    outdated: float = 0.05
    """The chance that a record is older than the last run in one thing that it read."""
    borrowed: float = 0.25
    """The share of records from other workflows. Only a validation confirms their bindings."""
    relations: Literal["intact", "shuffled", "dropped"] = "intact"
    """Corrupts what the agent is shown of each retrieved record: another step's relations, or none."""
    no_progress: bool = True
    max_steps: int | None = None
    folder: str | None = None
    """A folder of WfFormat files. The episodes take them in turn, in the order of their names."""
    features: Literal["local", "aggregated"] | None = None
    """`local`: a token shows only itself, and the edges show the rest. `aggregated`: it also sums up its neighbours.

    None is what the checkpoint was trained with. Where none says, as in release 0.1, that is `aggregated`.
    """
    edges: Literal["all", "differs", "none"] = "all"
    """An ablation of `local` features: the relations whose edges are shown."""
    teacher: Literal["frugal", "cost_aware", "validate_all", "recompute"] | None = None
    """Whose moves are the labels. None is `frugal` with `local` features, and else `validate_all`."""
    extreme: float = 0.0
    """The share of generated training episodes with extreme shapes, costs and check prices. No other split has any."""

    def __post_init__(self) -> None:
        if self.file is not None and self.folder is not None:
            raise InputError("give a file or a folder, not both")
        check_ranges(self, steps=(1, MAX_SLOTS // 2), depth=(1, MAX_SLOTS), spread=(0, 10), max_steps=(1, 10**9))
        check_ranges(self, check=(1e-6, 1_000), fee=(0, 1_000), risk=(1e-6, 0.99), **dict.fromkeys(_SHARES, SHARE))
